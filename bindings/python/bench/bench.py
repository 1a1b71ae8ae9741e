"""Python's side of the throughput benchmark.

Each line of input is `produce|consume TOPIC FILE COUNT ours|confluent|peer STORE ENDPOINT`, and is answered with the
seconds that it took. The peer is kaf-s3-connector.
"""

import os
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import confluent_kafka
import kafka_claim_check
from s3_connector import S3Consumer, S3Producer

KAFKA = {"bootstrap.servers": "127.0.0.1:9092"}


def produce(client: Any, topic: str, value: bytes, count: int) -> float:
    def send(records: int) -> None:
        for _ in range(records):
            try:
                client.produce(topic, value)
            except BufferError:
                client.flush()
                client.produce(topic, value)
        client.flush()

    # The first record connects the client.
    send(1)
    started = time.perf_counter()
    send(count)
    return time.perf_counter() - started


def consume(next_value: Callable[[], bytes], value: bytes, count: int) -> float:
    started = time.perf_counter()
    for _ in range(count):
        assert len(next_value()) == len(value)
    return time.perf_counter() - started


def run(verb: str, topic: str, file: str, records: str, side: str, url: str, endpoint: str) -> float:
    value, count = Path(file).read_bytes(), int(records)
    group = {**KAFKA, "group.id": str(uuid.uuid4()), "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 5}
    if side == "peer":
        bucket, prefix = url.removeprefix("s3://").split("/")
        s3 = {"bucket": bucket, "prefix": prefix, "endpoint_url": endpoint, "region_name": "us-east-1"}
        if verb == "produce":
            return produce(S3Producer({"kafka": KAFKA, "s3": s3}), topic, value, count)
        peer = S3Consumer({"kafka": group, "s3": s3})
        peer.subscribe([topic])
        # The first record joins the group.
        peer.poll(60)
        return consume(lambda: peer.poll(60), value, count)

    module: Any = kafka_claim_check if side == "ours" else confluent_kafka
    store = [kafka_claim_check.PayloadStore(url, options={"endpoint": endpoint})] if side == "ours" else []
    if verb == "produce":
        return produce(module.Producer({**KAFKA, "enable.idempotence": True}, *store), topic, value, count)
    consumer = module.Consumer(group, *store)
    consumer.get_watermark_offsets(module.TopicPartition(topic, 0))
    consumer.assign([module.TopicPartition(topic, 0, 0)])
    seconds = consume(lambda: consumer.poll(60).value(), value, count)
    consumer.close()
    return seconds


os.environ.update(AWS_ACCESS_KEY_ID="claim-check", AWS_SECRET_ACCESS_KEY="claim-check-secret")
for line in sys.stdin:
    print(run(*line.split()), flush=True)
