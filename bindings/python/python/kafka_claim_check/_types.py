"""Small public types, and conversions of arguments for the native module."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from ._errors import ClaimCheckError
from ._native import Message, Reference

OFFSET_END = -1
OFFSET_BEGINNING = -2
OFFSET_STORED = -1000
OFFSET_INVALID = -1001


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


# Before Python 3.12 there is no type for "any buffer".
Data: TypeAlias = bytes | str | bytearray | memoryview | Any
Value: TypeAlias = Data | os.PathLike[str] | Readable | Message | Reference | None
HeaderList: TypeAlias = list[tuple[str, bytes | None]]
Headers: TypeAlias = Mapping[str, Data | None] | Iterable[tuple[str, Data | None]] | None
Body: TypeAlias = tuple[bytes | None, HeaderList]
Config: TypeAlias = Mapping[str, str | int | float | bool | os.PathLike[str] | None]


@dataclass
class TopicPartition:
    """A partition, and perhaps an offset in it. confluent-kafka's class of this name is accepted too."""

    topic: str
    partition: int = -1
    offset: int = OFFSET_INVALID


@dataclass(frozen=True, kw_only=True)
class PartitionHealth:
    """The state and lag of one assigned partition."""

    topic: str
    partition: int
    state: Literal["flowing", "downloading", "blocked", "held", "paused"]
    offset: int | None
    """The record that the partition waits for."""
    stuck_for: float
    """For how many seconds it has been downloading, blocked or held."""
    lag: int | None
    """How many offsets are not done, as of the last fetch."""
    error: ClaimCheckError | None
    """Why it is blocked."""


class Delivered:
    """The topic, partition and offset of a delivered record."""

    def __init__(self, topic: str, partition: int, offset: int) -> None:
        self._place = (topic, partition, offset)

    def topic(self) -> str:
        return self._place[0]

    def partition(self) -> int:
        return self._place[1]

    def offset(self) -> int:
        return self._place[2]

    def __repr__(self) -> str:
        return f"Delivered{self._place}"


def to_bytes(data: Data | None) -> bytes | None:
    """A buffer is copied, so that a later change to it does not reach the record."""
    if data is None or isinstance(data, bytes):
        return data
    return data.encode() if isinstance(data, str) else memoryview(data).tobytes()


def to_header_list(headers: Headers) -> HeaderList:
    pairs = headers.items() if isinstance(headers, Mapping) else headers or ()
    return [(name, to_bytes(value)) for name, value in pairs]


def to_properties(config: Config) -> dict[str, str]:
    for name, value in config.items():
        if callable(value):
            raise TypeError(f"the setting {name!r} is a callback, and only librdkafka's own properties are supported")
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in config.items()
        if value is not None
    }


def to_tuples(partitions: Iterable[TopicPartition]) -> list[tuple[str, int, int]]:
    return [(partition.topic, partition.partition, partition.offset) for partition in partitions]


def from_tuples(partitions: Iterable[tuple[str, int, int]]) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]
