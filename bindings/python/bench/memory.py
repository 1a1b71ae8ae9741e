"""Peak resident memory while a 4 GiB file goes through S3, with each side in a process of its own.

Needs servers: scripts/services up kafka s3
"""

import filecmp
import multiprocessing
import os
import resource
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from confluent_kafka.admin import AdminClient, NewTopic
from kafka_claim_check import Consumer, PayloadStore, Producer, TopicPartition

KAFKA = {"bootstrap.servers": "127.0.0.1:9092"}
S3 = {"endpoint": "http://127.0.0.1:8333", "access_key_id": "claim-check", "secret_access_key": "claim-check-secret"}
TARGET_MIB = 160


def produce(store: PayloadStore, topic: str, file: Path) -> None:
    with Producer(KAFKA, store) as producer:
        producer.produce(topic, file).result()


def consume(store: PayloadStore, topic: str, file: Path) -> None:
    with Consumer({**KAFKA, "group.id": topic}, store, lazy=True) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        next(iter(consumer)).save(file)


def peak_mib(side: Callable[[PayloadStore, str, Path], None], topic: str, file: Path) -> int:
    side(PayloadStore("s3://claim-check/memory", options=S3), topic, file)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def main(folder: Path) -> None:
    topic, sent, received = f"memory-{uuid.uuid4()}", folder / "sent", folder / "received"
    admin = AdminClient(KAFKA)
    admin.create_topics([NewTopic(topic, 1)])[topic].result()
    with sent.open("wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(4096))
    for side, path in ((produce, sent), (consume, received)):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            peak = pool.apply(peak_mib, (side, topic, path))
        print(f"{side.__name__}: {peak} MiB{f'; misses {TARGET_MIB} MiB' if peak >= TARGET_MIB else ''}")
    assert filecmp.cmp(sent, received, shallow=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
