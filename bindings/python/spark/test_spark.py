"""Runs the recipe on a local Spark. scripts/check-spark provides what it needs."""

import glob
import os
import sys
import uuid
from pathlib import Path

from claim_check_spark import offload, resolve
from kafka_claim_check import Consumer, PayloadStore, Producer, TopicPartition
from pyspark.sql import SparkSession

BROKERS = "127.0.0.1:9092"
MIB = 1 << 20


def test_a_job_reads_and_writes_in_batch_and_streaming(tmp_path):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    spark = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", False)
        .config("spark.driver.memory", "768m")
        .config("spark.jars", ",".join(glob.glob(os.environ["SPARK_KAFKA_CLASSPATH"])))
        .config("spark.sql.execution.arrow.maxBytesPerBatch", 16 * MIB)
        .getOrCreate()
    )
    spark.sparkContext.addPyFile(str(Path(__file__).with_name("claim_check_spark.py")))
    store, source = PayloadStore(tmp_path), f"spark-{uuid.uuid4()}"
    # Together they are larger than Spark's heap.
    values = [b"small", None, *(bytes([index]) * 8 * MIB for index in range(120))]
    with Producer({"bootstrap.servers": BROKERS}, store) as producer:
        for value in values:
            producer.produce(source, value, headers={"trace": "7"})

    for is_streaming in (False, True):
        target = f"{source}-{is_streaming}"
        options = {"kafka.bootstrap.servers": BROKERS, "subscribe": source, "includeHeaders": True}
        reader = spark.readStream if is_streaming else spark.read
        payloads = resolve(reader.format("kafka").options(**options, startingOffsets="earliest").load(), store)
        marked = payloads.selectExpr("key", "concat(value, cast('!' as binary)) as value", "headers")
        records = offload(marked, store, target)
        sink = {"kafka.bootstrap.servers": BROKERS, "topic": target, "checkpointLocation": str(tmp_path / "checkpoint")}
        if is_streaming:
            records.writeStream.format("kafka").options(**sink).trigger(availableNow=True).start().awaitTermination()
        else:
            records.write.format("kafka").options(**sink).save()

        with Consumer({"bootstrap.servers": BROKERS, "group.id": target}, store) as consumer:
            consumer.assign([TopicPartition(target, 0, 0)])
            for value in values:
                message = consumer.poll(30)
                is_right = message.value() == (value and value + b"!")
                assert is_right and message.headers() == [("trace", b"7")], message
    spark.stop()
