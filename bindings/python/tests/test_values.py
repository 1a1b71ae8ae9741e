"""What the package takes as a value or a setting."""

import asyncio
import ctypes
import enum
import pickle

import numpy
import pytest
from conftest import MIB, payload
from kafka_claim_check import Consumer, PayloadStore, Producer, TooLargeError, aio


def test_an_array_of_objects_is_refused(topic):
    with Producer(topic.config, topic.store) as producer:
        for array in (numpy.array(["a", 1], dtype=object), numpy.zeros(2, dtype=[("n", "i4"), ("thing", "O")])):
            with pytest.raises(TypeError, match="addresses"):
                producer.produce(topic.name, array)
            with pytest.raises(TypeError, match="addresses"):
                topic.store.check_in(topic.name, array)
        with pytest.raises(TypeError, match="addresses"):
            producer.produce(topic.name, (ctypes.c_wchar_p * 2)("a", "b"))
        producer.produce(topic.name, numpy.zeros(2, dtype=[("Offset", "c16")]))


def test_a_setting_of_any_type_works_or_is_refused(topic):
    class Acks(enum.Enum):
        ALL = "all"

    brokers = topic.config["bootstrap.servers"].encode()
    with Producer({"bootstrap.servers": brokers, "acks": Acks.ALL, "retries": 1e3}, topic.store) as producer:
        producer.produce(topic.name, b"").result(10)
    for value in (["secret"], object(), b"secret\xff", print):
        with pytest.raises((TypeError, ValueError), match="sasl.password") as raised:
            Producer({"sasl.password": value}, topic.store)
        assert "secret" not in str(raised.value)


def test_an_async_iterable_is_streamed(topic):
    async def chunks():
        for chunk in (payload(MIB), b"", bytearray(payload(9 * MIB)), b""):
            yield chunk

    async def main():
        async with aio.Producer(topic.config, topic.store) as producer:
            await (await producer.produce(topic.name, chunks(), partition=0))

    asyncio.run(main())
    with topic.assigned(Consumer) as consumer:
        message = consumer.poll(30)
    assert message.value() == payload(MIB) + payload(9 * MIB)
    assert pickle.loads(pickle.dumps(message.reference())) == message.reference()


def test_a_small_record_with_another_key_passes_an_upload_and_a_topic_can_stay_inline(topic, nowhere):
    options = {"endpoint": f"http://{nowhere}", "access_key_id": "k", "secret_access_key": "s"}
    silent = PayloadStore("s3://bucket", options=options, retry_for=1, stall_timeout=2)
    with Producer(topic.config, silent, order="per_key", never_offload=["plain"]) as producer:
        producer.produce(topic.name, b"connects").result()
        upload = producer.produce(topic.name, payload(2 * MIB), key="large")
        producer.produce(topic.name, b"event", key="small").result()
        assert not upload.done()
        with pytest.raises(TooLargeError):
            producer.produce("plain", payload(2 * MIB))
        assert upload.exception()


def test_a_batch_reads_a_generator_a_part_at_a_time_and_keeps_what_preceded_its_error(tmp_path):
    given = []

    def records(count, value):
        for _ in range(count):
            given.append(1)
            yield value, None
        raise RuntimeError

    store = PayloadStore(tmp_path, threshold="1 GiB")
    results = store.check_in_all("t", records(500, bytes(2 * MIB)))
    next(results)
    assert len(given) <= 64
    results = store.check_in_all("t", records(2, b"x"))
    assert [next(results), next(results)] == [(b"x", [])] * 2
    with pytest.raises(RuntimeError):
        next(results)
