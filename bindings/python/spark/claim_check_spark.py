"""Resolves and offloads the values of Spark's Kafka source and sink. Copy this file into your job.

Each function takes and returns a DataFrame with Kafka's columns, in batch or streaming.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow
from kafka_claim_check import ClaimCheckError, ErasedError, PayloadStore
from pyspark.sql import DataFrame

# A task passes its rows on once their values have this many bytes.
BATCH_BYTES = 16 << 20

Row = dict[str, Any]


def resolve(records: DataFrame, store: PayloadStore) -> DataFrame:
    """Replaces each reference with its payload, and drops erased records. Any other failure fails the task."""
    return _map(records, lambda bodies: store.check_out_all(bodies, return_exceptions=True))


def offload(records: DataFrame, store: PayloadStore, topic: str) -> DataFrame:
    """Replaces each large value with a reference. `value` must be binary."""
    if "headers" not in records.columns:
        records = records.selectExpr("*", "cast(array() as array<struct<key:string,value:binary>>) as headers")
    return _map(records, lambda bodies: store.check_in_all(topic, bodies))


def _map(records: DataFrame, transfer: Callable[[Iterable[Any]], Iterable[Any]]) -> DataFrame:
    def run(batches: Iterable[pyarrow.RecordBatch]) -> Iterator[pyarrow.RecordBatch]:
        for first in (batches := iter(batches)):
            rows = (row for batch in itertools.chain([first], batches) for row in batch.to_pylist())
            for group in _grouped(_transferred(rows, transfer)):
                yield pyarrow.RecordBatch.from_pylist(group, first.schema)

    return records.mapInArrow(run, records.schema)


def _transferred(rows: Iterable[Row], transfer: Callable[[Iterable[Any]], Iterable[Any]]) -> Iterator[Row]:
    rows, ahead = itertools.tee(rows)
    bodies = ((row.pop("value"), [(it["key"], it["value"]) for it in row.get("headers") or ()]) for row in ahead)
    for result, row in zip(transfer(bodies), rows, strict=True):
        if isinstance(result, ErasedError):
            continue
        if isinstance(result, ClaimCheckError):
            raise result
        yield {**row, "value": result[0], "headers": [{"key": key, "value": value} for key, value in result[1]]}


def _grouped(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group: list[Row] = []
    size = 0
    for row in rows:
        group.append(row)
        size += len(row["value"] or b"")
        if size >= BATCH_BYTES or len(group) == 10_000:
            yield group
            group, size = [], 0
    if group:
        yield group
