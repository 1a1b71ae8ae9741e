"""No failure of a send or a callback vanishes."""

import asyncio
import gc
import signal
import sys
import threading

import kafka_claim_check as kcc
import pytest
from conftest import payload, until
from kafka_claim_check import Consumer, Producer, aio


@pytest.mark.parametrize("send", ["topic, bytes(2 << 20)", "topic, b'small', partition=99"])
def test_a_program_that_loses_a_record_says_so_and_fails(topic, send):
    output, status = topic.output(f"""
with Producer({topic.config!r}, PayloadStore("/dev/null/store")) as producer:
    producer.list_topics(topic)
    producer.produce({send})
""")
    assert status == 1 and "Error: a record for" in output, output


def test_close_raises_only_what_was_not_shown(topic, broken, caplog):
    with Producer(topic.config, broken, threshold=1) as producer:
        assert producer.produce(topic.name, payload(500)).exception()
        producer.produce(topic.name, payload(500), on_delivery=lambda *_: None)
    producer = Producer(topic.config, broken, threshold=1)
    kept = producer.produce(topic.name, payload(500))
    producer.produce(topic.name, payload(500))
    assert producer.flush() == 0 and kept.done()
    assert sum(level == 40 and "was not sent" in line for _, level, line in caplog.record_tuples) == 4
    with pytest.raises(kcc.ClaimCheckError) as raised:
        producer.close()
    assert raised.value.__notes__[0].endswith("2")


def test_so_does_close_in_asyncio(topic, broken):
    async def main(looks):
        async with aio.Producer(topic.config, broken, threshold=1) as producer:
            deliveries = [await producer.produce(topic.name, payload(500)) for _ in range(2)]
            await asyncio.gather(deliveries[0], return_exceptions=True)
            if looks:
                with pytest.raises(kcc.ClaimCheckError):
                    await deliveries[1]

    asyncio.run(main(looks=True))
    with pytest.raises(kcc.ClaimCheckError):
        asyncio.run(main(looks=False))


def test_a_producer_that_is_dropped_still_sends_and_one_that_cannot_is_reported_at_exit(topic, nowhere):
    Producer({**topic.config, "linger.ms": 300}, topic.store).produce(topic.name, b"sent", partition=0)
    gc.collect()
    with topic.assigned(Consumer) as consumer:
        assert consumer.poll(10).value() == b"sent"
    output, _ = topic.output(f"Producer({{'bootstrap.servers': '{nowhere}'}}, store).produce(topic, b'lost')")
    assert "ends with 1 records" in output


def test_close_waits_for_what_callbacks_send(topic):
    topic.output(f"""
def dead_letter(error, _):
    producer.produce(topic, bytes(2 << 20), partition=0)
with Producer({topic.config!r}, store) as producer:
    for _ in range(20):
        producer.produce(topic, bytes(2 << 20), partition=99, on_delivery=dead_letter)
__import__("os")._exit(0)
""")
    with topic.assigned(Consumer) as consumer:
        assert consumer.get_watermark_offsets(topic.first, 30) == (0, 20)


def test_a_callback_that_exits_or_blocks_holds_up_no_other(topic):
    release = threading.Event()
    with Producer(topic.config, topic.store) as stuck, Producer(topic.config, topic.store) as producer:
        stuck.produce(topic.name, b"", on_delivery=lambda *_: release.wait(30))
        assert stuck.flush(2) == 1
        producer.produce(topic.name, b"", on_delivery=lambda *_: sys.exit(3))
        with pytest.raises(SystemExit):
            producer.flush(10)
        inner = []
        producer.produce(
            topic.name, b"", on_delivery=lambda *_: inner.append(producer.produce(topic.name, b"").result())
        )
        assert producer.flush(10) == 0 and inner
        release.set()


def test_callbacks_that_flush_do_not_nest(topic):
    sent = []

    def dead_letter(*_):
        sent.append(producer.produce(topic.name, b"", partition=0))
        producer.flush()

    with Producer({**topic.config, "linger.ms": 0}, topic.store, threshold=1) as producer:
        for _ in range(200):
            producer.produce(topic.name, payload(500), partition=99, on_delivery=dead_letter)
    assert len(sent) == 200


def test_a_signals_handler_may_flush_or_raise_at_any_moment(topic):
    output = topic.output(f"""
def handle(*_):
    assert producer.flush(10) == 0
    raise TimeoutError
signal.signal(signal.SIGALRM, handle)
for round in range(60):
    producer = Producer({topic.config!r}, store)
    try:
        signal.setitimer(signal.ITIMER_REAL, (1 + round) / 10_000)
        while True:
            producer.produce(topic, b"", on_delivery=lambda *_: None)
    except TimeoutError:
        assert producer.flush(10) == 0
""")
    assert output[1] == 0, output


def test_a_child_process_and_an_early_exit_report_their_losses(topic, nowhere):
    output, status = topic.output(f"""
import multiprocessing, sys
def forget():
    Producer({{"bootstrap.servers": "{nowhere}"}}, store).produce(topic, b"")
child = multiprocessing.get_context("fork").Process(target=forget)
child.start(), child.join()
with Producer({topic.config!r}, PayloadStore("/dev/null/store")) as producer:
    producer.produce(topic, bytes(2 << 20))
    sys.exit(0)
""")
    assert status == 1 and "ends with 1 records" in output, output


def test_an_async_callback_is_refused(topic):
    async def on_assign(*_):
        pass

    with Consumer(topic.group, topic.store) as consumer, pytest.raises(TypeError, match="async"):
        consumer.subscribe([topic.name], on_assign=on_assign)
        consumer.poll(60)


def test_close_from_a_finalizer_at_exit_runs_the_callbacks(topic):
    output = topic.output(f"""
import os
class Service:
    def __init__(self):
        self.producer = Producer({{**{topic.config!r}, "linger.ms": 60_000}}, store)
        self.producer.produce(topic, b"", on_delivery=eval("lambda *_: write(1, b'reported')", dict(write=os.write)))
    def __del__(self):
        self.producer.close()
service = Service()
""")
    assert output[0].endswith("reported") and output[1] == 0, output


def test_close_raises_the_exception_of_the_last_revoke(topic):
    topic.fill(10)
    consumer = Consumer(topic.group, topic.store)
    consumer.subscribe([topic.name], on_revoke=lambda *_: 1 / 0)
    consumer.poll(60)
    with pytest.raises(ZeroDivisionError):
        consumer.close()


def test_a_signals_exception_costs_no_record(topic):
    topic.fill(*[10] * 3_000)
    is_polling, offsets, interrupted = False, [], 0

    def handle(*_):
        if is_polling:
            raise TimeoutError

    previous = signal.signal(signal.SIGVTALRM, handle)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1e-4, 1e-4)
    try:
        with topic.assigned(Consumer) as consumer:
            while offsets[-1:] != [2_999]:
                if len(offsets) == 2_000 and interrupted < 20:
                    consumer.seek(kcc.TopicPartition(topic.name, 0, 0))
                    offsets.clear()
                try:
                    is_polling = True
                    message = consumer.poll(30)
                    is_polling = False
                except TimeoutError:
                    is_polling, interrupted = False, interrupted + 1
                else:
                    assert message.offset() == len(offsets)
                    offsets.append(message.offset())
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.servers
def test_a_failed_asynchronous_commit_is_logged(real, caplog):
    topic = real
    topic.fill(10)
    with Consumer(topic.group, topic.store) as member:
        member.subscribe([topic.name])
        member.poll(60)
        # The group refuses a commit from outside it.
        with topic.assigned(Consumer, {"enable.auto.commit": False}) as outsider:
            outsider.commit(outsider.poll(30))
            until(lambda: outsider.poll(0.05) or "COMMITFAIL" in caplog.text)
