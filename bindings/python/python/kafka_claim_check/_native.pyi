import os
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias, final

__all__ = [
    "Batch",
    "Consumer",
    "GroupMetadata",
    "Message",
    "Notifier",
    "Operation",
    "Producer",
    "Reader",
    "Reference",
    "Store",
    "Unresolved",
    "forget_process",
    "send_log_to",
    "take_log",
]

_Headers: TypeAlias = list[tuple[str, bytes | None]]
_Partitions: TypeAlias = list[tuple[str, int, int]]

@final
class Message:
    """A record as it was sent, whether it travelled inline or through the store."""

    def value(self) -> bytes | None:
        """The payload, or None for a tombstone. A lazy consumer's message has `reader` and `save` instead."""
    def key(self) -> bytes | None: ...
    def headers(self) -> _Headers | None:
        """The headers, without the one that marks a reference."""
    def topic(self) -> str: ...
    def partition(self) -> int: ...
    def offset(self) -> int: ...
    def timestamp(self) -> tuple[int, int]:
        """The timestamp's type, as in confluent-kafka, and its milliseconds since 1970."""
    def error(self) -> None:
        """Always None, since `poll` raises its errors. It is here for code written for confluent-kafka."""
    def reference(self) -> Reference | None:
        """The reference that the record carried. Give it to `produce` to pass the payload on without a copy."""
    def ack(self) -> None:
        """Marks this one record done, from any thread and in any order."""
    def reader(self) -> Any:
        """A binary file object that streams the payload, or None for a tombstone. In `aio` it is an `aio.Reader`."""
    def save(self, path: str | os.PathLike[str]) -> Any:
        """Writes the payload to a file, which appears only once it is verified. In `aio`, await the result."""

@final
class Reference:
    """Where a payload is stored."""

    @property
    def uri(self) -> str: ...
    @property
    def size(self) -> int:
        """The payload's length in bytes."""
    def to_json(self) -> str:
        """The record's value in Kafka. It holds the key of an encrypted object."""

@final
class Unresolved:
    """A record as Kafka carried it. Forward it with its headers, and it stays a reference."""

    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def headers(self) -> _Headers | None: ...

@final
class GroupMetadata:
    """A consumer's place in its group, for a transaction."""

@final
class Operation:
    """Work that goes on while it is waited for or polled. Either ends when it has a result, or wants a chunk."""

    def wait(self) -> None: ...
    def poll(self, notifier: Notifier, token: int) -> bool:
        """If it gives False, the notifier gets the token when it is worth polling again."""
    def wants_chunk(self) -> bool: ...
    def feed(self, chunk: bytes) -> None:
        """An empty chunk ends the payload."""
    def result(self) -> Any: ...
    def cancel(self) -> None: ...

@final
class Notifier:
    """It is readable while it has tokens."""

    def __new__(cls) -> Self: ...
    def fileno(self) -> int: ...
    def notify(self, token: int) -> None: ...
    def take(self) -> list[int]: ...

@final
class Reader:
    def read(self, limit: int) -> Operation: ...

@final
class Batch:
    def next(self) -> Operation:
        """Gives a value and its headers, or None after the last."""

@final
class Store:
    def __new__(cls, settings: object, also_read: list[Store]) -> Self: ...
    def check(self, read_only: bool) -> Operation: ...
    def check_in_all(self, topic: str, records: list[tuple[bytes | None, _Headers]]) -> Batch: ...
    def check_out_all(self, records: list[tuple[bytes | None, _Headers]]) -> Batch: ...

@final
class Producer:
    def __new__(
        cls, config: dict[str, str], store: Store, threshold: int | None, memory_budget: int | None
    ) -> Self: ...
    def produce(
        self,
        topic: str,
        value: object,
        key: bytes | None,
        partition: int,
        timestamp: int,
        headers: Sequence[tuple[str, bytes | None]],
    ) -> tuple[bool, Operation]: ...
    def in_flight_count(self) -> int: ...
    def flush(self, seconds: float | None) -> Operation: ...
    def init_transactions(self, seconds: float | None) -> Operation: ...
    def begin_transaction(self) -> None: ...
    def send_offsets_to_transaction(
        self, offsets: _Partitions, group: GroupMetadata, seconds: float | None
    ) -> Operation: ...
    def commit_transaction(self, seconds: float | None) -> Operation: ...
    def abort_transaction(self, seconds: float | None) -> Operation: ...

@final
class Consumer:
    def __new__(
        cls,
        config: dict[str, str],
        store: Store,
        lazy: bool,
        memory_budget: int | None,
        on_rebalance: Callable[[str, _Partitions], None],
    ) -> Self: ...
    def poll(self, seconds: float | None) -> Message | None: ...
    def recv_many(self, limit: int, seconds: float | None, is_async: bool) -> Operation: ...
    def subscribe(self, topics: list[str]) -> None: ...
    def apply(self, call: str, partitions: _Partitions) -> None: ...
    def assignment(self) -> _Partitions: ...
    def position(self) -> _Partitions: ...
    def store_offset(self, message: Message) -> None: ...
    def commit(self, message: Message | None, offsets: _Partitions | None, asynchronous: bool) -> Operation: ...
    def committed(self, partitions: _Partitions, seconds: float | None) -> Operation: ...
    def offsets_for_times(self, partitions: _Partitions, seconds: float | None) -> Operation: ...
    def watermarks(self, topic: str, partition: int, seconds: float | None) -> Operation: ...
    def group_metadata(self) -> GroupMetadata: ...
    def skip(self, record: Unresolved) -> bool: ...
    def health(self) -> list[Any]: ...
    def close(self) -> Operation: ...

def forget_process() -> None: ...
def send_log_to(notifier: Notifier, token: int) -> None: ...
def take_log() -> str: ...
