import gc
import io
import logging
import mmap
from concurrent.futures import Future, wait

import kafka_claim_check as kcc
import numpy
import pytest
from conftest import MIB, ROOT, payload, until
from kafka_claim_check import Consumer, PayloadStore, Producer, TopicPartition


def test_every_kind_of_value_arrives_in_order(topic, tmp_path):
    (tmp_path / "clip").write_bytes(payload(3 * MIB))
    array = numpy.arange(1_000_000).reshape(1000, 1000).T
    values = [payload(2 * MIB), "text", array, tmp_path / "clip", io.BytesIO(payload(9 * MIB)), b"", None]
    expected = [payload(2 * MIB), b"text", array.tobytes(), payload(3 * MIB), payload(9 * MIB), b"", None]
    with Producer(topic.config, topic.store) as producer:
        sent = [producer.produce(topic.name, value, "key", 0, timestamp=5, headers={"h": None}) for value in values]
        array[:] = 0
    assert isinstance(sent[0], Future) and not wait(sent).not_done
    assert [delivery.result().offset() for delivery in sent] == list(range(7))
    with topic.assigned(Consumer) as consumer:
        messages = [consumer.poll(30) for _ in values]
        assert consumer.poll(0.1) is None
    assert [message.value() for message in messages] == expected
    assert (messages[0].key(), messages[0].headers(), messages[0].timestamp()) == (b"key", [("h", None)], (1, 5))
    assert messages[0].reference().size == 2 * MIB and messages[1].reference() is None


def test_a_memory_map_is_sent_whole_wherever_its_position_is(topic):
    with mmap.mmap(-1, 500) as mapped, Producer(topic.config, topic.store) as producer:
        mapped.write(payload(500))
        producer.produce(topic.name, mapped, partition=0).result()
    with topic.assigned(Consumer) as consumer:
        assert consumer.poll(30).value() == payload(500)


def test_flush_waits_for_callbacks_and_a_failure_has_its_class_and_topic(topic, tmp_path):
    reports = []
    (tmp_path / "file").touch()
    with Producer(topic.config, PayloadStore(tmp_path / "file")) as producer:
        for size in (10, 2 * MIB):
            producer.produce(topic.name, payload(size), on_delivery=lambda *report: reports.append(report))
        assert producer.flush() == 0
        assert (reports[0][0], reports[0][1].topic()) == (None, topic.name)
        error = reports[1][0]
        assert isinstance(error, kcc.ClaimCheckError) and (error.topic, error.may_have_been_sent) == (topic.name, False)
        with pytest.raises(kcc.IoError):
            producer.produce(topic.name, tmp_path / "absent")
        with pytest.raises(TypeError):
            producer.produce(topic.name, 7)
    with pytest.raises(kcc.ClosedError):
        producer.produce(topic.name, b"")


def test_poll_marks_the_previous_record_done_and_nothing_else_does(topic):
    topic.fill(500, 500, 500, 500)
    with pytest.raises(RuntimeError), topic.assigned(Consumer) as consumer:
        for message in consumer:
            if message.offset() == 2:
                del message
                gc.collect()
                raise RuntimeError("the handler fails")
    assert topic.committed() == 2


def test_a_batch_is_done_only_as_far_as_it_is_acknowledged(topic):
    topic.fill(10, 10, 10)
    with topic.assigned(Consumer) as consumer:
        batch = []
        while len(batch) < 3:
            batch += consumer.consume(10, 30)
        batch[0].ack(), batch[2].ack()
        assert consumer.consume(10, 0.1) == []
        assert [(it.state, it.offset, it.lag) for it in consumer.health()] == [("held", 1, 2)]
    assert topic.committed() == 1


def test_manual_commits_seeks_and_pauses(topic):
    topic.fill(500, 501, 502)
    with topic.assigned(Consumer, {"enable.auto.commit": False}) as consumer:
        consumer.commit(consumer.poll(30), asynchronous=False)
        assert [it.offset for it in consumer.committed([topic.first]) + consumer.position()] == [1, 1]
        consumer.seek(TopicPartition(topic.name, 0, 2))
        consumer.pause([topic.first])
        assert consumer.poll(0.3) is None
        consumer.resume([topic.first])
        assert consumer.poll(30).value() == payload(502)
        assert consumer.get_watermark_offsets(topic.first) == (0, 3)


def test_an_unresolvable_record_raises_with_its_place_until_it_is_skipped(topic):
    topic.fill(500, 10)
    topic.objects()[0].unlink()
    with topic.assigned(Consumer) as consumer:
        with pytest.raises(kcc.MissingError) as raised:
            consumer.poll(30)
        error = raised.value
        assert (error.topic, error.partition, error.offset) == (topic.name, 0, 0)
        assert error.record.headers() == [("claim-check", b"1")] and consumer.health()[0].state == "blocked"
        assert consumer.skip(error) and consumer.poll(30).offset() == 1


def test_a_lazy_record_is_streamed_or_saved_and_a_failed_read_is_not_done(topic, tmp_path):
    topic.fill(9 * MIB, 500, 10)
    min(topic.objects(), key=lambda path: path.stat().st_size).write_bytes(bytes(500))
    with topic.assigned(Consumer, lazy=True) as consumer:
        message = consumer.poll(30)
        with message.reader() as reader:
            assert reader.read(10) + reader.read() == payload(9 * MIB)
        message.save(tmp_path / "saved")
        assert (tmp_path / "saved").read_bytes() == payload(9 * MIB)
        with pytest.raises(kcc.CorruptError) as raised:
            consumer.poll(30).reader().read()
        assert raised.value.offset == 1
        consumer.poll(30).ack()
    assert topic.committed() == 1


def test_a_message_is_passed_on_without_a_copy_of_its_object(topic):
    topic.fill(500, 10)
    with topic.assigned(Consumer, lazy=True) as consumer, Producer(topic.config, topic.store) as producer:
        for _ in range(2):
            producer.produce(topic.name, consumer.poll(30), partition=0)
        assert [consumer.poll(30).reader().read() for _ in range(2)] == [payload(500), payload(10)]
    assert len(topic.objects()) == 1


def test_rebalance_callbacks_may_call_the_consumer_and_their_errors_are_raised(topic):
    topic.fill(10, 11)
    events = []

    def on_assign(consumer, partitions):
        consumer.assign([TopicPartition(topic.name, 0, 1)])
        events.append(consumer.get_watermark_offsets(topic.first))
        raise RuntimeError("in the callback")

    with Consumer(topic.group, topic.store) as consumer:
        consumer.subscribe([topic.name], on_assign=on_assign, on_revoke=lambda *_: events.append("revoked"))
        with pytest.raises(RuntimeError):
            consumer.consume(100, 60)
        assert consumer.poll(60).value() == payload(11)
    assert events == [(0, 2), "revoked"]


def test_check_in_and_out_have_a_result_for_each_record(tmp_path):
    store = PayloadStore(tmp_path, threshold=100, compress=True, encrypt=True)
    records = [(payload(size), [("h", b"1")]) for size in range(90, 110)] + [(None, [])]
    carried = list(store.check_in_all("t", records))
    assert carried[0] == records[0] and carried[-2][1] == [("h", b"1"), ("claim-check", b"1")]
    carried[1] = (b"no reference", {"claim-check": "1"})
    results = list(store.check_out_all(carried, return_exceptions=True))
    assert isinstance(results.pop(1), kcc.MalformedError) and results == records[:1] + records[2:]
    with pytest.raises(kcc.MalformedError):
        store.check_out(*carried[1])


def test_every_released_fixture_opens():
    fixtures = ROOT / "tests/fixtures/v1"
    store = PayloadStore(fixtures / "store", known_as="s3://bucket/prefix", resolve_unmarked=True)
    payloads = [store.check_out(path.read_bytes())[0] for path in fixtures.glob("*.json")]
    assert len(payloads) >= 6 and set(payloads) == {b"Too large for Kafka.\n" * 20}


def test_a_mistake_names_its_cause_and_no_secret(topic):
    for make in (
        lambda: Producer({"sasl.pasword": "hunter2"}, topic.store),
        lambda: Consumer({**topic.group, "security.protocol": "hunter2"}, topic.store),
        lambda: PayloadStore("s3://me:hunter2@bucket"),
    ):
        with pytest.raises(kcc.InvalidInputError) as raised:
            make()
        assert "hunter2" not in str(raised.value)


def test_logs_go_to_logging(topic, caplog):
    caplog.set_level(logging.DEBUG, "kafka_claim_check")
    topic.fill(500)
    until(lambda: any("offloaded" in line and level == logging.DEBUG for _, level, line in caplog.record_tuples))


def test_the_store_takes_its_options_by_name(tmp_path):
    store = PayloadStore(tmp_path, checksum="sha256", threshold="1 KB", part_size="16 MiB", retry_for=0.5)
    assert b'"checksum":"sha256:' in store.check_in("topic", payload(1_001))[0]
    with pytest.raises(kcc.InvalidInputError, match="stall_timeout"):
        PayloadStore(tmp_path, stall_timeout="5")
    with pytest.raises(TypeError, match="list"):
        PayloadStore(tmp_path, also_read=str(tmp_path))
