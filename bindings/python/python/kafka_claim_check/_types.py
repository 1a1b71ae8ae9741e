"""Small public types, and conversions of arguments for the native module."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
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
Partitions: TypeAlias = list[tuple[str, int, int, str | None]]

# The codes of a buffer's format for an object or a pointer. A field's name is between colons.
_FIELD_NAME, _ADDRESS = re.compile(":[^:]*:"), re.compile("[OPXz&]|Z(?![efdg])")


@dataclass(order=True, unsafe_hash=True)
class TopicPartition:
    """A partition, and perhaps an offset in it. confluent-kafka's class of this name is accepted too.

    As there, only the topic and the partition are compared.
    """

    topic: str
    partition: int = -1
    offset: int = field(default=OFFSET_INVALID, compare=False)
    metadata: str | None = field(default=None, compare=False)
    """Text that is committed with the offset."""
    leader_epoch: int | None = field(default=None, compare=False)
    """It is neither used nor set."""
    error: None = field(default=None, init=False, compare=False, repr=False)
    """Always None, since errors are raised."""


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


@dataclass(repr=False, eq=False)
class Delivered:
    """A record that has been sent. Only `on_delivery` is given its key, value and headers, and one that has failed."""

    _topic: str
    _partition: int | None
    _offset: int | None = None
    _timestamp: tuple[int, int] = (0, -1)
    _error: BaseException | None = None
    _key: bytes | None = None
    _value: bytes | None = None
    _headers: HeaderList | None = None

    def topic(self) -> str:
        return self._topic

    def partition(self) -> int | None:
        """It is None for a failed record that was sent without one."""
        return self._partition

    def offset(self) -> int | None:
        """It is None for a failed record."""
        return self._offset

    def timestamp(self) -> tuple[int, int]:
        return self._timestamp

    def error(self) -> BaseException | None:
        return self._error

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        """It is None unless the payload was in memory."""
        return self._value

    def headers(self) -> HeaderList | None:
        return self._headers

    def __repr__(self) -> str:
        return f"Delivered{(self._topic, self._partition, self._offset)}"


def to_bytes(data: Data | None) -> bytes | None:
    """A buffer is copied, so that a later change to it does not reach the record."""
    if data is None or isinstance(data, bytes):
        return data
    if isinstance(data, str):
        return data.encode()
    view = memoryview(data)
    if _ADDRESS.search(_FIELD_NAME.sub("", view.format)):
        raise TypeError(f"this {type(data).__name__} holds the addresses of objects, and not their data: serialize it")
    return view.tobytes()


def to_header_list(headers: Headers) -> HeaderList:
    pairs = headers.items() if isinstance(headers, Mapping) else headers or ()
    return [(name, to_bytes(value)) for name, value in pairs]


def to_tuples(partitions: Iterable[TopicPartition]) -> Partitions:
    return [(it.topic, it.partition, it.offset, it.metadata) for it in partitions]


def from_tuples(partitions: Partitions) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]
