"""An embedded broker, the servers of scripts/services, and payloads."""

import os
import random
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from kafka_claim_check import OFFSET_STORED, PayloadStore, Producer, TopicPartition

ROOT = Path(__file__).parents[3]
BROKER = "127.0.0.1:9092"
S3 = {"endpoint": "http://127.0.0.1:8333", "access_key_id": "claim-check", "secret_access_key": "claim-check-secret"}
S3_VARIABLES = {f"AWS_{name.upper()}": value for name, value in S3.items()}
MIB = 1 << 20


def payload(size):
    return random.Random(size).randbytes(size)


def until(condition):
    """The test's timeout bounds it."""
    while not condition():
        time.sleep(0.02)


class Topic:
    def __init__(self, brokers, store):
        self.name, self.store = f"python-{uuid.uuid4()}", store
        self.config = {"bootstrap.servers": brokers}
        self.group = {**self.config, "group.id": self.name, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
        self.first = TopicPartition(self.name, 0, OFFSET_STORED)

    def fill(self, *sizes):
        with Producer(self.config, self.store, threshold=100) as producer:
            for delivery in [producer.produce(self.name, payload(size), partition=0) for size in sizes]:
                delivery.result()

    def assigned(self, kind, settings=(), **options):
        consumer = kind({**self.group, **dict(settings)}, self.store, **options)
        consumer.assign([self.first])
        return consumer

    def committed(self):
        plain = confluent_kafka.Consumer(self.group)
        return plain.committed([confluent_kafka.TopicPartition(self.name, 0)], 30)[0].offset

    def objects(self):
        return [
            path
            for path in sorted(Path(self.store.url).rglob("*-*-*-*-*"), key=lambda it: it.name)
            if path.is_file() and path.name[0] != "_"
        ]

    def script(self, body, **options):
        """Runs `body` in another interpreter, which has `config`, `store` and `topic`."""
        # A test run that a shell put in the background ignores Ctrl-C, and so would its children.
        head = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        head += "from kafka_claim_check import *\n"
        head += f"config, topic = {self.group!r}, {self.name!r}\nstore = PayloadStore({str(self.store.url)!r})\n"
        environment = {**os.environ, **S3_VARIABLES}
        return subprocess.Popen([sys.executable, "-c", head + body], stdout=subprocess.PIPE, env=environment, **options)

    def output(self, body):
        """Returns what `script` prints, and its exit status. It must end by itself."""
        child = self.script(body, stderr=subprocess.STDOUT, text=True)
        try:
            return child.communicate(timeout=90)[0], child.returncode
        finally:
            child.kill()


def count_of(kind):
    """Counts this process's threads (`task`) or descriptors (`fd`)."""
    return len(os.listdir(f"/proc/self/{kind}"))


@pytest.fixture
def broken(tmp_path):
    """A store that refuses every upload at once."""
    (tmp_path / "file").touch()
    return PayloadStore(tmp_path / "file")


@pytest.fixture
def nowhere():
    """The address of a broker or a store that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        yield f"127.0.0.1:{silent.getsockname()[1]}"


@pytest.fixture
def topic(tmp_path):
    host = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 3})
    broker = next(iter(host.list_topics(timeout=30).brokers.values()))
    (tmp_path / "store").mkdir()
    topic = Topic(f"{broker.host}:{broker.port}", PayloadStore(tmp_path / "store"))
    host.list_topics(topic.name, 30)
    yield topic


@pytest.fixture
def real():
    topic = Topic(BROKER, PayloadStore(f"s3://claim-check/{uuid.uuid4()}", options=S3))
    admin = AdminClient(topic.config)
    admin.create_topics([NewTopic(topic.name, 1, 1)], request_timeout=30)[topic.name].result()
    # A partition is announced a moment before its leader serves it.
    end = {confluent_kafka.TopicPartition(topic.name, 0): OffsetSpec.latest()}
    until(lambda: not any(answer.exception() for answer in admin.list_offsets(end, request_timeout=30).values()))
    return topic
