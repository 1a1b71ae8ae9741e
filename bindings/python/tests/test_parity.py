"""Programs that give the same results with confluent-kafka and with this package."""

import types

import confluent_kafka
import kafka_claim_check as kcc
import pytest
from conftest import ROOT, until


@pytest.fixture(params=["confluent-kafka", "kafka-claim-check"])
def kafka(request, topic):
    if request.param == "confluent-kafka":
        return confluent_kafka
    return types.SimpleNamespace(
        Producer=lambda config: kcc.Producer(config, topic.store),
        Consumer=lambda config: kcc.Consumer(config, topic.store),
        TopicPartition=kcc.TopicPartition,
    )


def places(partitions):
    return [(it.partition, it.offset, it.metadata) for it in partitions]


def test_each_public_member_exists_here_or_in_the_table_of_differences():
    table = (ROOT / "docs/python.md").read_text().partition("## What differs")[2].partition("\n## ")[0]
    for name in ("Producer", "Consumer", "Message", "TopicPartition"):
        ours = kcc.TopicPartition("t") if name == "TopicPartition" else getattr(kcc, name)
        for member in vars(getattr(confluent_kafka, name)):
            assert member.startswith("_") or hasattr(ours, member) or f"`{member}`" in table, (name, member)


def test_partitions_are_compared_without_their_offsets(kafka):
    first, second = kafka.TopicPartition("t", 0, 5), kafka.TopicPartition("t", 1)
    assert first in {kafka.TopicPartition("t", 0)} and sorted([second, first]) == [first, second]
    assert (second.offset, second.metadata, second.error, second.leader_epoch) == (-1001, None, None, None)


def test_a_delivery_report_has_the_record(kafka, topic):
    reports = []

    def report(error, record):
        reports.append((error and error.code(), record.topic(), record.key(), record.value(), record.offset()))

    with kafka.Producer(topic.config) as producer:
        producer.produce(topic.name, "text", "key", 1, on_delivery=report)
        assert producer and producer.flush(30) == 0 and len(producer) == 0
        assert producer.produce_batch(topic.name, [{"value": b"next", "key": b"k"}], partition=1, callback=report) == 1
    assert reports == [(None, topic.name, b"key", b"text", 0), (None, topic.name, b"k", b"next", 1)]

    producer = kafka.Producer({"bootstrap.servers": "127.0.0.1:1", "message.timeout.ms": 100, "log_level": 0})
    producer.produce(topic.name, b"lost", callback=report)
    assert producer.flush(30) == 0 and producer.close()
    assert reports[2] == (confluent_kafka.KafkaError._MSG_TIMED_OUT, topic.name, None, b"lost", None)


def test_a_delivery_callbacks_exception_is_raised_by_flush(kafka, topic):
    producer = kafka.Producer(topic.config)
    producer.produce(topic.name, b"", on_delivery=lambda *_: 1 / 0)
    # confluent-kafka 2.16 garbles the exception.
    with pytest.raises((ZeroDivisionError, SystemError) if kafka is confluent_kafka else ZeroDivisionError):
        producer.flush(30)


def test_metadata(kafka, topic):
    for client in (kafka.Producer(topic.config), kafka.Consumer(topic.group)):
        with client:
            found = client.list_topics(topic.name, 30)
            assert list(found.topics[topic.name].partitions) == [0, 1, 2, 3] and found.topics[topic.name].error is None
            assert found.brokers[found.topics[topic.name].partitions[0].leader].host == "127.0.0.1"
            assert client.cluster_id(30).startswith("mockCluster")
            client.set_sasl_credentials("user", "password")


def test_messages_positions_and_commits(kafka, topic):
    with kafka.Producer(topic.config) as producer:
        for value in (b"one", None, b"three"):
            producer.produce(topic.name, value, b"key", 0, timestamp=7, headers={"h": b"1"})
    first = kafka.TopicPartition(topic.name, 0, 0)
    with kafka.Consumer({**topic.group, "enable.auto.commit": False}) as consumer:
        consumer.assign([first])
        message = consumer.poll(30)
        assert (len(message), message.key(), message.headers(), message.timestamp()) == (
            3,
            b"key",
            [("h", b"1")],
            (1, 7),
        )
        assert (message.error(), message.latency(), consumer.assignment()) == (None, None, [first])
        assert places(consumer.commit(message=message, asynchronous=False)) == [(0, 1, None)]
        assert len(consumer.consume(1, 30)[0]) == 0
        assert places(consumer.commit(asynchronous=False)) == places(consumer.position([first])) == [(0, 2, None)]
        noted = [kafka.TopicPartition(topic.name, 0, 1, "note")]
        assert places(consumer.commit(offsets=noted, asynchronous=False)) == [(0, 1, "note")]
        assert places(consumer.committed([first], 30)) == [(0, 1, "note")]
        consumer.pause([first])
        consumer.seek(first)
        assert consumer.poll(0.2) is None
        consumer.resume([first])
        assert consumer.poll(30).offset() == 0 and consumer.get_watermark_offsets(first, 30) == (0, 3)
        assert consumer.commit() is None
        consumer.incremental_unassign([first])
        assert consumer.assignment() == []


def test_a_group(kafka, topic):
    topic.fill(10)
    events, commits = [], []
    config = {**topic.group, "enable.auto.offset.store": False, "auto.commit.interval.ms": 50}
    with kafka.Consumer({**config, "on_commit": lambda error, offsets: commits.extend(offsets)}) as consumer:
        consumer.subscribe(
            [topic.name],
            on_assign=lambda _, partitions: events.append(len(set(partitions))),
            on_revoke=lambda *_: events.append("revoked"),
        )
        consumer.store_offsets(consumer.poll(60))
        assert consumer.memberid()
        until(lambda: consumer.poll(0.05) or 1 in [it.offset for it in commits])
    assert events == [4, "revoked"]
