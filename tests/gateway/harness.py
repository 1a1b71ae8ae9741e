"""Runs the gateway, the clients and the command line.

Each client's program takes the address to bootstrap from, and then its producer's settings. It reads a command from
each line, with tabs between the words, so that one process serves all tests:

    produce TOPIC CODEC FILE...             sends each file as a record, and waits for the answers
    consume TOPIC FIRST LAST ISOLATION      reads partition 0 from offset FIRST until it has got LAST

CODEC and ISOLATION may be `default`. It prints `OFFSET SHA256` for each record, and `error TEXT` for each error that
the application sees. It carries on after an error, and prints `done` at the end of each command.
"""

import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
BINARY = os.environ.get("CLAIM_CHECK_BINARY", HERE.parents[1] / "target/debug/claim-check")
BROKER = ("127.0.0.1", 9092)
BROKERS = "{}:{}".format(*BROKER)
# In the order of their numbers in a batch's attributes, from 1.
CODECS = ["gzip", "snappy", "lz4", "zstd"]

# Each client's program, which scripts/check-gateway builds, and its heading in `limits gateway`.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
PROGRAMS = {
    "java": ([*JAVA, "JavaClient"], "Java producer"),
    "librdkafka": ([sys.executable, HERE / "librdkafka_client.py"], "librdkafka producer"),
    "sarama": (["sarama"], "sarama"),
    "franz-go": (["franz-go"], "franz-go"),
    "kafkajs": (["node", HERE / "kafkajs_client.js"], None),
    "kcat": ([sys.executable, HERE / "kcat_client.py"], "kcat"),
    "console": ([sys.executable, HERE / "console_client.py"], "Console producer"),
}


def claim_check(*arguments):
    output = subprocess.check_output([BINARY, *arguments, "--json"], timeout=60)
    return [json.loads(line) for line in output.splitlines()]


@cache
def printed_settings(heading):
    if heading is None:
        return []
    [printed] = claim_check("limits", "gateway", "--size", "10MB")
    [text] = [snippet["text"] for snippet in printed["snippets"] if snippet["client"].startswith(heading)]
    # Go's settings are source code.
    return [f"{name}={value}" for name, value in re.findall(r"([\w.]+)(?: = |\()(\d+)", text)] or text.split()


class Client:
    def __init__(self, name, gateway, log):
        program, heading = PROGRAMS[name]
        self.name, self.log, self.is_busy = name, log, False
        with log.open("a") as errors:
            self.process = subprocess.Popen(
                [*program, gateway, *printed_settings(heading)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                process_group=0,
            )

    def start(self, *words):
        """Returns an iterator over the lines of the answer."""
        self.is_busy = True
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        return self.answer()

    def answer(self):
        while (line := self.process.stdout.readline()) != "done\n":
            assert line, f"{self.name} has exited"
            # pytest shows this if the test fails.
            print(line, end="")
            yield line.rstrip()
        self.is_busy = False

    def run(self, *words):
        """Returns the lines of the answer, up to the first error."""
        lines = []
        for line in self.start(*words):
            lines.append(line)
            if line.startswith("error"):
                break
        return lines

    def stop(self):
        # The group has the tools that the program has started.
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@contextmanager
def running_gateway(store, log):
    """Yields its address."""
    port = next(port for port in range(21000, 21500, 20) if is_free(port))
    command = [BINARY, "gateway", "-b", BROKERS, "--store", store, "--listen", f"127.0.0.1:{port}", "--json"]
    with log.open("a") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
        try:
            addresses = process.stdout.readline()
            assert addresses, log.read_text()
            yield json.loads(addresses)["bootstrap"]
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()


def ask_broker(key, version, body=b""):
    """Clients show neither batches nor versions, so this asks for them on the wire."""
    request = struct.pack(">hhih", key, version, 0, -1) + body
    with socket.create_connection(BROKER, timeout=30) as connection, connection.makefile("rb") as answers:
        connection.sendall(struct.pack(">i", len(request)) + request)
        return answers.read(int.from_bytes(answers.read(4)))[4:]


def broker_api_keys():
    return {key for key, _, _ in struct.iter_unpack(">hhh", ask_broker(18, 0)[6:])}


@dataclass(frozen=True)
class Batch:
    offsets: range
    codec: str | None


def stored_batches(topic):
    name, limit = struct.pack(">h", len(topic)) + topic.encode(), 50 << 20
    # Fetch version 10 is the first that may carry zstd.
    request = struct.pack(">iiiibiii", -1, 0, 0, limit, 0, 0, -1, 1) + name
    request += struct.pack(">iiiqqii", 1, 0, -1, 0, -1, limit, 0)
    records, batches = ask_broker(1, 10, request)[14 + len(name) + 42 :], []
    while records:
        first, length, attributes, last_delta = struct.unpack_from(">qi9xhi", records)
        batches.append(Batch(range(first, first + last_delta + 1), [None, *CODECS][attributes & 7]))
        records = records[12 + length :]
    return batches
