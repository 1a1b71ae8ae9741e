"""Mixes everything that has an owner. test_process.py runs it in an interpreter of its own."""

import asyncio
import contextlib
import gc
import logging
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from kafka_claim_check import Consumer, Producer, TopicPartition, aio


class Stress:
    def __init__(self, group, topic, store):
        self.group, self.topic, self.store = group, topic, store
        self.brokers = {"bootstrap.servers": group["bootstrap.servers"], "linger.ms": 0}
        self.accepted = []
        # A child would inherit the lock that glibc's getaddrinfo holds, so no client connects during a fork.
        self.connecting = threading.Lock()

    def connected(self):
        with self.connecting:
            producer = Producer(self.brokers, self.store, threshold=100)
            producer.produce(self.topic, b"connects", partition=0).result()
        return producer

    def value(self, rng):
        return rng.randbytes(rng.choice([16, 500]))

    def send(self, producer, rng, **options):
        value = self.value(rng)
        delivery = producer.produce(self.topic, value, partition=0, **options)
        self.accepted.append(value)
        return delivery

    def callbacks(self, rng):
        def report(*_, choice):
            if choice == 0:
                raise SystemExit
            self.send(producer, random.Random(choice))

        with contextlib.suppress(SystemExit), self.connected() as producer:
            for _ in range(10):
                choice = rng.choice([0, rng.getrandbits(60) + 1])
                self.send(producer, rng, on_delivery=lambda *_, choice=choice: report(choice=choice))

    def abandonment(self, rng):
        self.send(self.connected(), rng).done()

    def cancellations(self, rng):
        async def main():
            with self.connecting:
                producer = aio.Producer(self.brokers, self.store, threshold=100)
                await (await producer.produce(self.topic, b"connects", partition=0))
            async with producer:
                for _ in range(10):
                    value = self.value(rng)
                    (await producer.produce(self.topic, value, partition=0)).cancel()
                    self.accepted.append(value)
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(producer.flush(), rng.random() / 500)

        asyncio.run(main())

    def polls(self, rng):
        with self.connecting:
            consumer, first = Consumer(self.group, self.store), TopicPartition(self.topic, 0, 0)
            consumer.assign([first])
            assert consumer.committed([first], 30) and consumer.poll(30)
        with consumer:
            consumer.consume(rng.randint(1, 50), 0.05)

    def fork(self, rng):
        value = self.value(rng)
        with self.connecting:
            child = os.fork()
        if child == 0:
            status = 1
            try:
                signal.alarm(30)
                with Producer(self.brokers, self.store, threshold=100) as producer:
                    producer.produce(self.topic, value, partition=0).result()
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0, "a child has hung or failed"
        self.accepted.append(value)

    def round(self, rng):
        steps = [self.callbacks, self.abandonment, self.cancellations, self.polls, self.fork] * 8
        rng.shuffle(steps)
        stop = threading.Event()
        with ThreadPoolExecutor(5) as pool, self.connected() as shared:
            busy = pool.submit(self.keep_sending, shared, stop, random.Random(rng.random()))
            try:
                for step in [pool.submit(step, random.Random(rng.random())) for step in steps]:
                    step.result()
            finally:
                stop.set()
            busy.result()

    def keep_sending(self, producer, stop, rng):
        while not stop.is_set():
            producer.produce(self.topic, b"busy", partition=1).result()

    def check(self):
        missing = set(self.accepted)
        with Consumer(self.group, self.store) as consumer:
            consumer.assign([TopicPartition(self.topic, 0, 0)])
            while missing:
                message = consumer.poll(10)
                assert message is not None, f"{len(missing)} records are lost"
                missing.discard(message.value())


def counts():
    """tokio keeps its idle threads for a while, so they are left out."""
    gc.collect()
    names = []
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{task}/comm") as name:
            names.append(name.read())
    return len(names) - names.count("claim-check\n"), len(os.listdir("/proc/self/fd"))


def main(group, topic, store, seed):
    logging.disable()
    stress, rng, before = Stress(group, topic, store), random.Random(seed), counts()
    for _ in range(2):
        stress.round(rng)
    stress.check()
    deadline = time.monotonic() + 30
    while any(now > then for now, then in zip(counts(), before, strict=True)):
        assert time.monotonic() < deadline, f"threads and descriptors went from {before} to {counts()}"
        time.sleep(0.1)
