"""Reads the arguments and commands that harness.py describes."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

BROKERS, *SETTINGS = sys.argv[1:]


def serve(produce, consume):
    for line in sys.stdin:
        match line.rstrip("\n").split("\t"):
            case ["produce", topic, codec, *files]:
                produce(topic, codec, [Path(file) for file in files])
            case ["consume", topic, first, last, isolation]:
                consume(topic, int(first), int(last), isolation)
            case _:
                raise ValueError(line)
        print("done", flush=True)


def print_record(offset, value):
    print(offset, hashlib.sha256(value).hexdigest(), flush=True)


def print_error(error):
    if error:
        print("error", repr(str(error)), flush=True)


def consume_by_tool(command, first, last):
    """`command` takes an offset, and its tool prints `Offset:N`, a tab and the value on each line.

    A tool exits on an error. It is then started again after the last record that it printed, as its user would do.
    """
    while first <= last:
        with (
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(command(first), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log) as tool,
        ):
            for line in tool.stdout:
                label, value = line.removesuffix(b"\n").split(b"\t")
                offset = int(label.removeprefix(b"Offset:"))
                print_record(offset, value)
                first = offset + 1
                if first > last:
                    tool.kill()
                    return
            log.seek(0)
            print_error(f"exit status {tool.wait()}: {log.read()}")
