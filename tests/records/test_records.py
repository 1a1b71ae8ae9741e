"""Every writer sends the table to one topic, and every reader reads all of it. scripts/check-bindings runs this."""

import time
import uuid
from dataclasses import replace

import pytest
import table
from clients import CONFIG, READERS, WRITERS, Place, digest, read_plain, send_plain
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from kafka_claim_check import PayloadStore

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def new_topic():
    admin, names = AdminClient(CONFIG), []

    def create():
        names.append(f"records-{uuid.uuid4()}")
        admin.create_topics([NewTopic(names[-1], 1, 1)], request_timeout=30)[names[-1]].result()
        # A partition is announced a moment before its leader serves it. This needs a new client, because librdkafka
        # forgets that a topic was unknown only when all older topics have left its cache.
        fresh, end = AdminClient(CONFIG), {TopicPartition(names[-1], 0): OffsetSpec.latest()}
        while any(answer.exception() for answer in fresh.list_offsets(end, request_timeout=30).values()):
            time.sleep(0.02)
        return names[-1]

    yield create
    for deletion in admin.delete_topics(names, request_timeout=30).values():
        deletion.result()


@pytest.fixture(scope="module")
def written(tmp_path_factory, new_topic):
    """The topic, and the label and digest of each of its records."""
    place = Place(new_topic(), tmp_path_factory.mktemp("records") / "store")
    place.store.mkdir()
    reference, _ = PayloadStore(place.store, threshold=0).check_in("another", b"another record's payload")
    rows = table.rows(reference)
    return place, [(f"{name}: {row.name}", digest(row.value)) for name in WRITERS for row in WRITERS[name](place, rows)]


@pytest.fixture(scope="module")
def without_headers(written, new_topic):
    """The same records, after a tool that drops headers has forwarded them."""
    (place, expected), topic = written, new_topic()
    values = [(value, None) for value, _ in read_plain(place.topic, len(expected))]
    send_plain(topic, values, {"message.max.bytes": 1 << 20})
    return replace(place, topic=topic), expected


def assert_reads(reader, place, expected):
    digests = READERS[reader](place, len(expected))
    assert [label for (label, sent), read in zip(expected, digests, strict=True) if read != sent] == []


@pytest.mark.parametrize("source", ["written", "without_headers"])
@pytest.mark.parametrize("reader", READERS)
def test_each_reader_gets_what_each_writer_was_given(request, reader, source):
    assert_reads(reader, *request.getfixturevalue(source))


@pytest.mark.parametrize("source", ["written", "without_headers"])
@pytest.mark.parametrize("to_another_store", [False, True])
def test_a_copy_holds_what_each_writer_was_given(request, new_topic, tmp_path, source, to_another_store):
    place, expected = request.getfixturevalue(source)
    copy = Place(new_topic(), tmp_path if to_another_store else place.store)
    place.command("copy", "-e", "--to", copy.topic, *["--to-store", copy.store] * to_another_store)
    # Of all readers, it takes the most values for references.
    assert_reads("java deserializer", copy, expected)
