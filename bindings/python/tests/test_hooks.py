"""The properties that are callbacks, the metrics, and signing in."""

import asyncio
import base64
import json
import logging
import os
import subprocess
import sys
import threading
import time

import confluent_kafka
import prometheus_client
import pytest
from conftest import MIB, ROOT, payload, until
from kafka_claim_check import Consumer, MissingError, Producer, TopicPartition, aio, metrics
from kafka_claim_check.prometheus import Collector

SECURE = {"bootstrap.servers": "127.0.0.1:9094", "security.protocol": "SASL_SSL"}


def certificate():
    return subprocess.check_output([ROOT / "scripts/services", "certificate"], text=True).strip()


@pytest.mark.parametrize("kind", [Producer, Consumer])
def test_statistics_errors_and_logs_reach_their_hooks(topic, kind, caplog):
    statistics, errors = [], []
    hooks = {"stats_cb": statistics.append, "error_cb": errors.append, "logger": logging.getLogger("mine")}
    config = {**topic.group, **hooks, "bootstrap.servers": "127.0.0.1:1", "statistics.interval.ms": 50}
    with kind(config, topic.store) as client:
        until(lambda: client.poll(0.05) or (statistics and errors and "mine" in {it.name for it in caplog.records}))
    assert json.loads(statistics[0])["type"] == kind.__name__.lower()
    assert errors[0].code() == confluent_kafka.KafkaError._TRANSPORT and "refused" in errors[0].str()


def test_the_crates_metrics_can_be_scraped(topic):
    name = 'claim_check_records_total{direction="produce",route="offloaded"}'
    before = metrics().get(name, 0)
    topic.fill(500, 10)
    assert metrics()[name] == before + 1
    topic.objects()[0].unlink()
    registry = prometheus_client.CollectorRegistry()
    registry.register(Collector())
    labels = {"group": topic.name, "topic": topic.name, "partition": "0"}
    with topic.assigned(Consumer) as consumer:
        with pytest.raises(MissingError):
            consumer.poll(30)
        until(lambda: registry.get_sample_value("claim_check_partition_blocked_seconds", labels))


def test_asyncio_callbacks_run_on_the_loop_even_during_close(topic):
    topic.fill(10)
    threads = []

    async def main():
        async with aio.Consumer(topic.group, topic.store) as consumer:
            consumer.subscribe([topic.name], on_revoke=lambda *_: threads.append(threading.current_thread()))
            await consumer.poll(60)

    asyncio.run(main())
    assert threads == [threading.current_thread()]


@pytest.mark.servers
def test_oauth_cb_signs_in_without_a_poll_and_is_asked_again(real):
    asked = []

    def token(config):
        asked.append(config)
        expires = time.time() + 3
        parts = [{"alg": "none"}, {"sub": "admin", "iat": time.time() - 1, "exp": expires}]
        text = ".".join(base64.urlsafe_b64encode(json.dumps(it).encode()).decode().rstrip("=") for it in parts)
        return text + ".", expires, "admin", {"logicalCluster": "one"}

    config = {**SECURE, "ssl.ca.location": certificate(), "sasl.mechanism": "OAUTHBEARER", "oauth_cb": token}
    with Producer({**config, "sasl.oauthbearer.config": "mine"}, real.store) as producer:
        producer.produce(real.name, b"first").result()
        until(lambda: len(asked) >= 3)
        producer.produce(real.name, payload(2 * MIB)).result()
    with Consumer({**real.group, **config}, real.store) as consumer:
        assert consumer.get_watermark_offsets(real.first, 30) == (0, 2)
        consumer.assign([TopicPartition(real.name, 0, 1)])
        assert consumer.poll(30).value() == payload(2 * MIB)
    assert asked[0] == "mine"
    with pytest.raises(ZeroDivisionError):
        Producer({**config, "oauth_cb": lambda _: 1 / 0}, real.store)


@pytest.mark.servers
def test_the_systems_certificates_are_trusted(tmp_path):
    config = {**SECURE, "sasl.mechanism": "PLAIN", "sasl.username": "admin", "sasl.password": "admin-secret"}
    code = f"import kafka_claim_check as k; k.Producer({config!r}, k.PayloadStore('{tmp_path}')).cluster_id(10)"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SSL_CERT_")}
    # The system's store is replaced in a namespace of this test's own.
    replace = f'mount --bind {certificate()} /etc/ssl/certs/ca-certificates.crt && exec "$@"'
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c", replace, "-"]
    subprocess.run([*isolated, sys.executable, "-c", code], env=environment, check=True)
