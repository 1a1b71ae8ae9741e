"""Real clients go through the gateway, to a stock broker. scripts/check-gateway runs this."""

import hashlib
import os
import random
import re
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from harness import (
    BROKERS,
    CODECS,
    PROGRAMS,
    Client,
    broker_api_keys,
    claim_check,
    running_gateway,
    stored_batches,
)

pytestmark = pytest.mark.timeout(120)

CLIENTS = os.environ.get("GATEWAY_CLIENTS", "").split() or list(PROGRAMS)
CONFIG = {"bootstrap.servers": BROKERS}
# With the default wait, the commands take half a second more to find a topic's end.
KAFKA = ["-b", BROKERS, "-X", "fetch.wait.max.ms=10"]
SMALL, LARGE, TEN_MB = 2_000, 1_100_000, 10_000_000
# The most that the gateway puts in one response.
RESPONSE = 16 << 20
# Error 91, as the clients word it.
NOT_FOUND = re.compile(r"\b91\b|RESOURCE_NOT_FOUND|resource that does not exist")

each_client = pytest.mark.parametrize("client", CLIENTS, indirect=True)
java_only = pytest.mark.parametrize("client", [name for name in CLIENTS if name == "java"], indirect=True)


def value(size):
    """One line of text, for the console tools. Every codec shrinks it, or some clients would not compress it."""
    return b"".join(random.randbytes(100).hex().encode() * 2 for _ in range(size // 400 + 1))[:size]


def lines(records):
    """What a client prints for these offsets and values."""
    return [f"{offset} {hashlib.sha256(value).hexdigest()}" for offset, value in records]


class Topic:
    """One partition with the broker's own settings. These methods do not use the gateway."""

    def __init__(self, name, store, folder):
        self.name, self.store, self.folder = name, store, folder

    def command(self, *arguments):
        return claim_check(*arguments, *KAFKA, "-t", self.name, "--store", self.store)

    def files(self, values):
        paths = [self.folder / str(uuid.uuid4()) for _ in values]
        for path, its_value in zip(paths, values, strict=True):
            path.write_bytes(its_value)
        return paths

    def write(self, values):
        self.command("produce", *self.files(values))
        return list(enumerate(values))

    def write_batches(self, *batches):
        """The library's batches depend on timing. So it writes first, and its records are repeated in these batches.

        Each is a codec and its values. Returns the offsets and values of the repetition.
        """
        values = [value for _, its_values in batches for value in its_values]
        self.write(values)
        with closing(Consumer({**CONFIG, "group.id": self.name, "enable.auto.commit": False})) as consumer:
            consumer.assign([TopicPartition(self.name, 0, 0)])
            messages = consumer.consume(len(values), 60)
        for codec, its_values in batches:
            config = {"compression.type": codec, "linger.ms": 60_000, "batch.num.messages": len(its_values)}
            producer = Producer({**CONFIG, **config})
            # Records that wait for the topic's metadata may be sent apart.
            producer.list_topics(self.name, timeout=30)
            for message in messages[: len(its_values)]:
                producer.produce(self.name, message.value(), partition=0, headers=message.headers())
            del messages[: len(its_values)]
            while len(producer):
                producer.poll(0.05)
        repeated = [batch for batch in stored_batches(self.name) if batch.offsets.start >= len(values)]
        assert [(it.codec or "none", len(it.offsets)) for it in repeated] == [(it, len(of)) for it, of in batches]
        return list(enumerate(values, len(values)))

    def read(self):
        records = self.command("consume", "-e", "--out", self.folder)
        return lines((record["offset"], Path(record["file"]).read_bytes()) for record in records)

    def objects(self):
        """The file that each reference in Kafka points to, by offset."""
        records = claim_check("inspect", *KAFKA, "-t", self.name)
        return {it["offset"]: Path(unquote(urlparse(it["uri"]).path)) for it in records if it["kind"] == "stored"}

    def assert_holds(self, values):
        # Both commands mostly wait.
        with ThreadPoolExecutor() as pool:
            read, objects = pool.submit(self.read), self.objects()
        assert read.result() == lines(enumerate(values))
        assert list(objects) == [offset for offset, value in enumerate(values) if len(value) >= LARGE]
        assert all(path.read_bytes() == values[offset] for offset, path in objects.items())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    (folder / "store").mkdir()
    yield folder
    # pytest would keep hundreds of megabytes.
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def gateway(folder):
    with running_gateway(folder / "store", folder / "gateway.log") as address:
        yield address


@pytest.fixture(scope="module")
def new_topic(folder):
    admin, names = AdminClient(CONFIG), []

    def create():
        names.append(f"gateway-clients-{uuid.uuid4()}")
        admin.create_topics([NewTopic(names[-1], 1, 1)], request_timeout=30)[names[-1]].result()
        # A partition is announced a moment before its leader serves it. This needs a new client, because librdkafka
        # forgets that a topic was unknown only when all older topics have left its cache.
        fresh, end = AdminClient(CONFIG), {TopicPartition(names[-1], 0): OffsetSpec.latest()}
        while any(answer.exception() for answer in fresh.list_offsets(end, request_timeout=30).values()):
            time.sleep(0.02)
        return Topic(names[-1], folder / "store", folder)

    yield create
    for deletion in admin.delete_topics(names, request_timeout=30).values():
        deletion.result()


@pytest.fixture(scope="module")
def running_clients():
    clients = {}
    yield clients
    for client in clients.values():
        client.stop()


@pytest.fixture
def client(request, folder, gateway, running_clients):
    name = request.param
    if name not in running_clients:
        running_clients[name] = Client(name, gateway, folder / f"{name}.log")
    client = running_clients[name]
    yield client
    # A test that has failed may leave it in the middle of a command.
    if client.is_busy:
        running_clients.pop(name).stop()
    for log in client.log, folder / "gateway.log":
        print(f"{log.name}:\n{log.read_text()[-5000:]}")
        log.write_text("")


def assert_reads(client, topic, records, isolation="default"):
    assert client.run("consume", topic.name, records[0][0], records[-1][0], isolation) == lines(records)


@pytest.fixture(scope="module")
def ten_mb_values():
    return [value(size) for size in (TEN_MB, SMALL, TEN_MB, TEN_MB)]


@pytest.fixture(scope="module")
def written_by_the_library(new_topic, ten_mb_values):
    topic = new_topic()
    records = topic.write(ten_mb_values)
    assert list(topic.objects()) == [0, 2, 3]
    return topic, records


@pytest.fixture(scope="module")
def mixed_batches(new_topic):
    """Two batches of 24 records. Each is too large for a response."""
    topic, sizes = new_topic(), [SMALL, LARGE, LARGE] * 8
    assert sum(sizes) > RESPONSE
    return topic, topic.write_batches(*((codec, [value(size) for size in sizes]) for codec in ("none", "lz4")))


@pytest.fixture(scope="module")
def partly_erased(new_topic):
    """The erased records are a batch's first, one in its middle, its last, and then a whole batch."""
    topic, batches = new_topic(), [[SMALL], [LARGE, SMALL, LARGE, LARGE, LARGE], [LARGE], [LARGE, SMALL]]
    records = topic.write_batches(*(("none", [value(size) for size in sizes]) for sizes in batches))
    erased = [records[index] for index in (1, 3, 5, 6)]
    for offset, _ in erased:
        topic.command("erase", "--at", f"0:{offset}", "--delete")
    return topic, [record for record in records if record not in erased]


@pytest.fixture(scope="module")
def transactions(new_topic, gateway):
    """Committed and aborted transactions take turns. They are written through the gateway."""
    topic, committed, aborted = new_topic(), [], []
    producer = Producer({"bootstrap.servers": gateway, "transactional.id": topic.name, "message.max.bytes": TEN_MB})
    producer.init_transactions(60)
    for records in committed, aborted, committed, aborted, committed:
        producer.begin_transaction()
        for size in LARGE, SMALL, LARGE:
            producer.produce(
                topic.name, value(size), on_delivery=lambda _, it, to=records: to.append((it.offset(), it.value()))
            )
        assert producer.flush(60) == 0
        (producer.commit_transaction if records is committed else producer.abort_transaction)(60)
    # Each transaction's marker takes an offset.
    assert [offset for offset, _ in aborted] == [4, 5, 6, 12, 13, 14]
    # A gateway that downloads aborted records would stop at this one.
    [object] = [path for path in (topic.store / topic.name).glob("*/*/*") if path.read_bytes() == aborted[0][1]]
    object.unlink()
    return topic, committed


@each_client
def test_the_library_reads_the_10_mb_records_of_a_client(client, new_topic, ten_mb_values):
    topic = new_topic()
    assert client.run("produce", topic.name, "default", *topic.files(ten_mb_values)) == []
    topic.assert_holds(ten_mb_values)


@each_client
def test_a_client_reads_the_10_mb_records_of_the_library(client, written_by_the_library):
    assert_reads(client, *written_by_the_library)


@each_client
@pytest.mark.parametrize("start", [0, 2, 33], ids=["the start", "inside a batch", "inside a compressed batch"])
def test_batches_that_are_cut_arrive_once_and_in_order(client, mixed_batches, start):
    topic, records = mixed_batches
    assert_reads(client, topic, records[start:])


@each_client
def test_erased_records_are_passed_over(client, partly_erased):
    assert_reads(client, *partly_erased)


@each_client
def test_a_missing_object_stops_a_client_until_it_is_back(client, new_topic):
    topic = new_topic()
    records = topic.write_batches(("none", [value(size) for size in (LARGE, SMALL, LARGE, SMALL, LARGE)]))
    path = topic.objects()[records[2][0]]
    hidden = path.rename(topic.folder / path.name)
    read, errors = [], 0
    for line in client.start("consume", topic.name, records[0][0], records[-1][0], "default"):
        if not line.startswith("error"):
            read.append(line)
            continue
        assert NOT_FOUND.search(line)
        errors += 1
        # The second error shows that the client has asked again, and for the same record.
        if errors == 2:
            assert read == lines(records[:2])
            hidden.rename(path)
    assert errors >= 2
    assert read == lines(records)


@pytest.mark.parametrize(
    ("client", "codec"),
    # kafkajs has the other codecs only as plugins.
    [(name, codec) for name in CLIENTS for codec in CODECS if name != "kafkajs" or codec == "gzip"],
    indirect=["client"],
)
def test_compressed_batches_go_both_ways(client, new_topic, codec):
    # 100 KB is more than one block of framed snappy, and of lz4.
    topic, values = new_topic(), [value(size) for size in (SMALL, LARGE, 100_000, LARGE, SMALL)]
    assert client.run("produce", topic.name, codec, *topic.files(values)) == []
    assert {batch.codec for batch in stored_batches(topic.name)} == {codec}
    topic.assert_holds(values)
    assert_reads(client, topic, list(enumerate(values)))


@each_client
def test_read_committed_gives_only_committed_records(client, transactions):
    assert_reads(client, *transactions, isolation="read_committed")


@java_only
def test_a_share_consumer_fails_clearly(client, written_by_the_library):
    share_group_heartbeat, share_fetch = 76, 78
    assert {share_group_heartbeat, share_fetch} <= broker_api_keys()
    [error] = client.start("share", written_by_the_library[0].name)
    assert re.match("error .*UnsupportedVersionException.*share", error, re.IGNORECASE)


@java_only
def test_an_idempotent_producer_keeps_its_order_when_its_first_upload_fails(client, new_topic):
    # Each fills a batch. Those after the first need no upload, so they could overtake it.
    topic, values = new_topic(), [value(size) for size in (LARGE, 20_000, 20_000, 20_000, LARGE, 20_000)]
    in_place_of_a_folder = topic.store / topic.name
    in_place_of_a_folder.touch()
    answer = client.start("produce", topic.name, "default", *topic.files(values))
    while "NOT_ENOUGH_REPLICAS" not in client.log.read_text():
        time.sleep(0.02)
    assert stored_batches(topic.name) == []
    in_place_of_a_folder.unlink()
    assert list(answer) == []
    topic.assert_holds(values)
