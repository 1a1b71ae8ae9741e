"""The GIL, Ctrl-C, forks and the interpreter's end."""

import asyncio
import signal
import socket
import threading
from pathlib import Path

import pytest
from conftest import MIB, count_of
from kafka_claim_check import Consumer, aio

WAITS = [
    "consumer.poll()",
    "consumer.consume(5)",
    "consumer.committed([TopicPartition(topic, 0)])",
    "producer.produce(topic, bytes(2 << 20)).result()",
    "producer.produce(topic, bytes(2 << 20)), producer.flush()",
    "silent.check_in(topic, bytes(2 << 20))",
    "asyncio.run(aio.Consumer(nowhere, store).poll())",
]


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_releases_the_gil_and_ctrl_c_ends_it(topic, wait):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        child = topic.script(f"""
import asyncio, threading
from kafka_claim_check import aio
silent = PayloadStore("s3://b", options=dict(endpoint="http://{address}", access_key_id="k", secret_access_key="s"), retry_for=600)
nowhere = {{**config, "bootstrap.servers": "{address}", "log_level": 0}}
consumer, producer = Consumer(nowhere, store), Producer(nowhere, silent)
threading.Timer(0.5, lambda: print("another thread ran", flush=True)).start()
try:
    {wait}
except KeyboardInterrupt:
    print("interrupted")
""")
        assert child.stdout.readline() == b"another thread ran\n"
        child.send_signal(signal.SIGINT)
        assert (child.stdout.read(), child.wait()) == (b"interrupted\n", 0)


def test_the_interpreter_exits_cleanly_with_clients_open(topic):
    topic.fill(500, 500)
    body = """
consumer, producer = Consumer(config, store), Producer({"bootstrap.servers": config["bootstrap.servers"]}, store)
consumer.subscribe([topic], on_revoke=lambda *_: None)
message = consumer.poll()
deliveries = [producer.produce(topic, bytes(2 << 20), on_delivery=lambda *_: None) for _ in range(20)]
"""
    output, status = topic.output(body)
    assert status == 0 and all("The program ends with" in line for line in output.splitlines()), output


def test_a_client_made_after_a_fork_works_and_one_carried_across_raises(topic):
    child = topic.script("""
import multiprocessing
config = {"bootstrap.servers": config["bootstrap.servers"]}
carried = Producer(config, store)
carried.produce(topic, bytes(2 << 20), partition=0).result()

def work(pickled):
    try:
        carried.produce(topic, b"")
    except InvalidInputError as error:
        assert "fork" in str(error)
        return [Producer(config, it).produce(topic, bytes(2 << 20), partition=0).result().offset() for it in (store, pickled)]

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(work, [store]), carried.produce(topic, b"", partition=0).result().offset())
""")
    assert (child.stdout.read(), child.wait()) == (b"[1, 2] 3\n", 0)


def test_a_batch_that_is_carried_across_a_fork_ends(topic):
    output = topic.output("""
import itertools, os
results = store.check_in_all(topic, [(b"", None)] * 3, return_exceptions=True)
next(results)
if os.fork() == 0:
    try:
        list(itertools.islice(results, 100))
    except InvalidInputError:
        print("ended", flush=True)
    os._exit(0)
os.wait()
""")
    assert output == ("ended\n", 0)


def test_cancelled_calls_leave_no_threads(topic, nowhere):
    async def main():
        config = {"bootstrap.servers": nowhere, "log_level": 0}
        producer = aio.Producer({**config, "message.timeout.ms": 8_000}, topic.store)
        consumer = aio.Consumer({**topic.group, **config}, topic.store)
        delivery = await producer.produce(topic.name, b"")
        before = count_of("task")
        for _ in range(40):
            for call in (producer.flush(), consumer.committed([topic.first])):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(call, 0.01)
        assert count_of("task") - before < 30
        await asyncio.gather(delivery, return_exceptions=True)

    asyncio.run(main())


def test_a_thread_that_has_ended_keeps_no_message(topic):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    topic.fill(*[4 * MIB] * 100)
    with topic.assigned(Consumer, memory_budget=16 * MIB) as consumer:
        before = resident()
        for _ in range(100):
            thread = threading.Thread(target=lambda: consumer.poll(30).ack())
            thread.start(), thread.join()
        assert resident() - before < 200 * MIB
    assert topic.committed() == 100


def test_other_greenlets_run_while_a_call_waits(topic):
    output = topic.output("""
from gevent import monkey; monkey.patch_all()
import gevent
brokers = {"bootstrap.servers": config["bootstrap.servers"]}
with Consumer(config, store) as consumer, Producer(brokers, store) as producer:
    consumer.assign([TopicPartition(topic, 0, 0)])
    sending = gevent.spawn_later(0.2, lambda: producer.produce(topic, bytes(2 << 20), partition=0).result())
    print(len(consumer.poll(10).value()), sending.get().offset())
""")
    assert output == ("2097152 0\n", 0)


def test_greenlets_finish_only_their_own_records(topic):
    topic.fill(10, 10)
    output = topic.output("""
from gevent import monkey; monkey.patch_all()
import gevent
with Consumer(config, store) as consumer:
    consumer.assign([TopicPartition(topic, 0, 0)])
    gevent.spawn(consumer.poll, 30).get()
    gevent.spawn(consumer.poll, 30).get().ack()
""")
    assert output == ("", 0) and topic.committed() <= 0


def test_threads_forks_cancellations_raising_callbacks_and_closes_lose_nothing_and_leak_nothing(topic):
    output = topic.output(
        f"import runpy; runpy.run_path({str(Path(__file__).with_name('stress.py'))!r})['main'](config, topic, store, 1)"
    )
    assert output == ("", 0)
