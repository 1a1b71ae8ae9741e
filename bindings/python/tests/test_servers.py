import asyncio
import dataclasses
import os
import subprocess
import urllib.request
from pathlib import Path

import aiokafka
import confluent_kafka
import pytest
from conftest import BROKER, MIB, ROOT, S3_VARIABLES, payload, until
from kafka_claim_check import Consumer, Producer, aio

pytestmark = pytest.mark.servers


def output_of(*command, **options):
    return subprocess.check_output(command, env={**os.environ, **S3_VARIABLES}, **options)


@pytest.mark.parametrize("encoding", [None, "compress", "encrypt"])
def test_records_cross_between_python_rust_and_java(real, tmp_path, encoding):
    text = b"It compresses well. " * 100_000
    (tmp_path / "sent").write_bytes(text)
    real.store = dataclasses.replace(real.store, **{encoding: True} if encoding else {})
    rust = [ROOT / "target/debug/claim-check"]
    place = ["-b", BROKER, "-t", real.name, "--store", real.store.url]
    jars = f"{ROOT}/bindings/java/target/kafka-claim-check.jar:{output_of(ROOT / 'scripts/services', 'classpath', 'kafka', text=True).strip()}"

    with Producer(real.config, real.store) as producer:
        producer.produce(real.name, text).result()
    output_of(*rust, "produce", tmp_path / "sent", *place, *[f"--{encoding}"] * bool(encoding))
    output_of("java", "-cp", jars, Path(__file__).with_name("Echo.java"), real.name, real.store.url, encoding or "")
    assert output_of(*rust, "consume", "-e", *place) == text * 3
    with real.assigned(Consumer) as consumer:
        assert [consumer.poll(30).value() == text for _ in range(3)] == [True] * 3


def test_a_consumer_that_is_killed_loses_nothing(real):
    real.fill(*range(500, 540))
    real.group["auto.commit.interval.ms"] = 20
    child = real.script("""
import time
consumer = Consumer(config, store)
consumer.assign([TopicPartition(topic, 0, OFFSET_STORED)])
for message in consumer:
    time.sleep(600 if message.offset() == 10 else 0)
""")
    until(lambda: real.committed() >= 10)
    child.kill(), child.wait()
    with real.assigned(Consumer) as consumer:
        assert [len(consumer.poll(30).value()) for _ in range(30)] == list(range(510, 540))


def test_a_transaction_commits_its_records_with_its_offsets(real):
    real.fill(500)
    with (
        real.assigned(Consumer, {"enable.auto.commit": False}) as consumer,
        Producer({**real.config, "transactional.id": real.name}, real.store) as producer,
    ):
        consumer.poll(30)
        producer.init_transactions(30)
        for size, end in [(2 * MIB, producer.abort_transaction), (3 * MIB, producer.commit_transaction)]:
            producer.begin_transaction()
            producer.produce(real.name, payload(size)).result()
            producer.send_offsets_to_transaction(consumer.position(), consumer.consumer_group_metadata(), 30)
            end(30)
        assert len(consumer.poll(30).value()) == 3 * MIB and real.committed() == 1


def test_tls_and_scram_are_built_in(real):
    certificate = output_of(ROOT / "scripts/services", "certificate", text=True).strip()
    config = {"bootstrap.servers": "127.0.0.1:9094", "security.protocol": "SASL_SSL", "ssl.ca.location": certificate}
    config |= {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "admin", "sasl.password": "admin-secret"}
    with Producer(config, real.store) as producer:
        assert producer.produce(real.name, b"signed in").result().offset() == 0


def test_confluent_kafka_and_aiokafka_exchange_payloads(real):
    producer = confluent_kafka.Producer(real.config)
    value, headers = real.store.check_in(real.name, payload(2 * MIB))
    producer.produce(real.name, value, headers=headers)
    assert producer.flush(30) == 0

    async def echo():
        store = aio.PayloadStore(real.store.url, options=real.store.options)
        async with (
            aiokafka.AIOKafkaConsumer(real.name, bootstrap_servers=BROKER, auto_offset_reset="earliest") as consumer,
            aiokafka.AIOKafkaProducer(bootstrap_servers=BROKER) as producer,
        ):
            record = await consumer.getone()
            value, headers = await store.check_in(real.name, *await store.check_out(record.value, record.headers))
            await producer.send_and_wait(real.name, value, headers=headers)

    asyncio.run(echo())
    consumer = confluent_kafka.Consumer(real.group)
    consumer.assign([confluent_kafka.TopicPartition(real.name, 0, 0)])
    batch = [(message.value(), message.headers()) for message in consumer.consume(2, 30)]
    assert list(real.store.check_out_all(batch)) == [(payload(2 * MIB), [])] * 2


def test_a_link_opens_and_an_erased_record_is_passed_over(real):
    real.fill(500, 501)
    output_of(
        ROOT / "target/debug/claim-check",
        "erase",
        "--at",
        "0:0",
        "--delete",
        "-b",
        BROKER,
        "-t",
        real.name,
        "--store",
        real.store.url,
    )
    with real.assigned(Consumer) as consumer:
        reference = consumer.poll(30).reference()
        assert consumer.erased_records() == 1
    assert urllib.request.urlopen(real.store.link(reference, 60)).read() == payload(501)
