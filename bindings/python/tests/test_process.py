"""The GIL, Ctrl-C, forks and the interpreter's end."""

import signal
import socket
import subprocess

import pytest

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
    child = topic.script(body, stderr=subprocess.STDOUT)
    assert (child.stdout.read(), child.wait()) == (b"", 0)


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
