"""Every writer and every reader, with default settings.

A writer sends rows to a topic of one partition, and returns those that it could express. A reader returns the digest of
each of a topic's first payloads.

The Rust and Java programs take a call's name, the brokers, the topic and the store. As writers, they read a line for
each record: the name of its header, a tab, and the file with its value. Either may be empty. As readers, they also take
a count, and print a digest on each line.
"""

import asyncio
import hashlib
import json
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import confluent_kafka
from kafka_claim_check import Consumer, PayloadStore, Producer, TopicPartition, aio
from table import MARKER

ROOT = Path(__file__).parents[2]
BINARY = ROOT / "target/debug/claim-check"
BROKERS = "127.0.0.1:9092"
CONFIG = {"bootstrap.servers": BROKERS}
GROUP = {**CONFIG, "group.id": "records", "enable.auto.commit": False}


@dataclass(frozen=True)
class Place:
    topic: str
    store: Path

    def file(self, row):
        path = self.store.with_name(digest(row.value))
        path.write_bytes(row.value)
        return path

    def command(self, *arguments):
        return run(BINARY, *arguments, "-b", BROKERS, "-t", self.topic, "--store", self.store)

    @contextmanager
    def gateway(self):
        """Yields the settings that send a client through it."""
        address = f"127.0.0.1:{next(filter(is_free, range(21500, 22000, 20)))}"
        command = [BINARY, "gateway", "-b", BROKERS, "--store", self.store, "--listen", address]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline(), "the gateway has not started"
                yield {"bootstrap.servers": address}
            finally:
                process.kill()


def is_free(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def digest(payload):
    return "null" if payload is None else hashlib.sha256(payload).hexdigest()


def headers(row):
    return [(MARKER, b"1")] * row.has_stale_header


def run(*command, lines=()):
    return subprocess.check_output(command, input="".join(lines), text=True, timeout=100).splitlines()


def rust():
    return [ROOT / "target/debug/examples/records"]


@cache
def java():
    jars = [
        ROOT / "bindings/java/target/kafka-claim-check.jar",
        *run(ROOT / "scripts/services", "classpath", "frameworks"),
    ]
    return [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        ":".join(map(str, jars)),
        Path(__file__).with_name("Records.java"),
    ]


def write_by_program(program, call, place, rows):
    lines = [f"{MARKER * row.has_stale_header}\t{'' if row.value is None else place.file(row)}\n" for row in rows]
    run(*program(), call, BROKERS, place.topic, place.store, lines=lines)
    return rows


def read_by_program(program, call, place, count):
    return run(*program(), call, BROKERS, place.topic, place.store, str(count))


def send_plain(topic, bodies, settings=()):
    producer, errors = confluent_kafka.Producer({**CONFIG, "max.in.flight": 1, **dict(settings)}), []
    for value, its_headers in bodies:
        producer.produce(topic, value, headers=its_headers, on_delivery=lambda error, _: errors.append(error))
    assert producer.flush(60) == 0 and not any(errors)


def read_plain(topic, count, settings=()):
    with closing(confluent_kafka.Consumer({**GROUP, **dict(settings)})) as consumer:
        consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
        return [(message.value(), message.headers()) for message in consumer.consume(count, 60)]


def write_plain(place, rows):
    rows = [row for row in rows if not row.needs_the_library]
    send_plain(place.topic, [(row.value, None) for row in rows])
    return rows


def write_by_gateway(place, rows):
    with place.gateway() as settings:
        bodies = [(row.value, headers(row)) for row in rows]
        send_plain(place.topic, bodies, {**settings, "message.max.bytes": 2_000_000})
    return rows


def write_by_producer(place, rows, from_files=False):
    with Producer(CONFIG, PayloadStore(place.store)) as producer:
        for row in rows:
            value = place.file(row) if from_files and row.value is not None else row.value
            producer.produce(place.topic, value, headers=headers(row)).result()
    return rows


def write_by_asyncio(place, rows):
    async def write():
        async with aio.Producer(CONFIG, PayloadStore(place.store)) as producer:
            for row in rows:
                await (await producer.produce(place.topic, row.value, headers=headers(row)))

    asyncio.run(write())
    return rows


def write_by_check_in_all(place, rows):
    bodies = [(row.value, headers(row)) for row in rows]
    send_plain(place.topic, PayloadStore(place.store).check_in_all(place.topic, bodies))
    return rows


def write_by_command(place, rows):
    fresh, stale = (
        [row for row in rows if row.value is not None and row.has_stale_header == it] for it in (False, True)
    )
    place.command("produce", *map(place.file, fresh))
    place.command("produce", "-H", f"{MARKER}=1", *map(place.file, stale))
    return fresh + stale


def read_by_consumer(place, count, lazy=False):
    def payload(message):
        return (reader := message.reader()) and reader.read() if lazy else message.value()

    with Consumer(GROUP, PayloadStore(place.store), lazy=lazy) as consumer:
        consumer.assign([TopicPartition(place.topic, 0, 0)])
        return [digest(payload(consumer.poll(60))) for _ in range(count)]


def read_by_asyncio(place, count):
    async def read():
        async with aio.Consumer(GROUP, PayloadStore(place.store)) as consumer:
            consumer.assign([TopicPartition(place.topic, 0, 0)])
            return [digest((await consumer.poll(60)).value()) for _ in range(count)]

    return asyncio.run(read())


def read_by_check_out_all(place, count):
    return [digest(value) for value, _ in PayloadStore(place.store).check_out_all(read_plain(place.topic, count))]


def read_by_command(place, count):
    with tempfile.TemporaryDirectory() as folder:
        files = [json.loads(line)["file"] for line in place.command("consume", "--json", "--out", folder, f"-c{count}")]
        return [digest(file and Path(file).read_bytes()) for file in files]


def read_by_gateway(place, count):
    with place.gateway() as settings:
        return [digest(value) for value, _ in read_plain(place.topic, count, settings)]


def programs(operation, program, calls):
    return {f"{program.__name__} {call}": partial(operation, program, call) for call in calls.split()}


WRITERS = {
    "plain producer": write_plain,
    **programs(write_by_program, rust, "send bytes file reader check_in"),
    **programs(write_by_program, java, "client spring-dead-letter"),
    **programs(write_by_program, java, "serializer serializer-without-headers converter checkIn stream"),
    "python Producer": write_by_producer,
    "python Path": partial(write_by_producer, from_files=True),
    "python aio": write_by_asyncio,
    "python check_in_all": write_by_check_in_all,
    "claim-check produce": write_by_command,
    "gateway": write_by_gateway,
}

READERS = {
    **programs(read_by_program, rust, "eager lazy resolve check_out_all"),
    **programs(read_by_program, java, "client deserializer deserializer-without-headers converter checkOutAll open"),
    "python Consumer": read_by_consumer,
    "python lazy": partial(read_by_consumer, lazy=True),
    "python aio": read_by_asyncio,
    "python check_out_all": read_by_check_out_all,
    "claim-check consume": read_by_command,
    "gateway": read_by_gateway,
}
