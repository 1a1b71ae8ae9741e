"""The producer."""

from __future__ import annotations

import mmap
import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Self

from . import _native
from ._background import Background
from ._blocking import run
from ._delivery import Delivery
from ._errors import ClosedError, KafkaError, UnavailableError
from ._store import BaseStore
from ._types import (
    Config,
    Data,
    Delivered,
    Headers,
    TopicPartition,
    Value,
    to_bytes,
    to_header_list,
    to_properties,
    to_tuples,
)

OnDelivery = Callable[[BaseException | None, Delivered | None], object]


def forwarded(value: Value) -> Value:
    """Replaces a `Message` with its reference if it has one, and otherwise with a reader of its payload."""
    return (value.reference() or value.reader()) if isinstance(value, _native.Message) else value


class _Closed:
    def __getattr__(self, name: str) -> Any:
        raise ClosedError("the producer has been closed")


class BaseProducer:
    def __init__(
        self, config: Config, store: BaseStore, *, threshold: int | None = None, memory_budget: int | None = None
    ) -> None:
        """`config` has librdkafka's properties.

        A payload is offloaded if it is longer than `threshold`, or its record would not fit `message.max.bytes`.
        `memory_budget` limits the bytes of the payloads that are being uploaded, and is 256 MiB by default.
        """
        self._native = _native.Producer(to_properties(config), store._connect(), threshold, memory_budget)

    def __len__(self) -> int:
        """How many records are not yet delivered, uploads included."""
        return self._native.in_flight_count()

    def __bool__(self) -> bool:
        return True

    def begin_transaction(self) -> None:
        """Begins a transaction."""
        self._native.begin_transaction()

    def _start(
        self, topic: str, value: Value, key: Data | None, partition: int, timestamp: int, headers: Headers
    ) -> tuple[bool, _native.Operation]:
        if value is not None and not isinstance(value, bytes | os.PathLike | _native.Reference):
            # A memory map has `read`, but it is a buffer: all of it is sent, wherever its position is.
            is_stream = hasattr(value, "read") and not isinstance(value, mmap.mmap)
            value = True if is_stream else to_bytes(value)
        return self._native.produce(topic, value, to_bytes(key), partition, timestamp, to_header_list(headers))

    def _is_open(self) -> bool:
        return isinstance(self._native, _native.Producer)

    def _release(self) -> None:
        vars(self)["_native"] = _Closed()


class Producer(BaseProducer):
    """Sends payloads of any size. Uploads run concurrently, and each topic gets its records in order.

    It is thread-safe.
    """

    def __init__(
        self, config: Config, store: BaseStore, *, threshold: int | None = None, memory_budget: int | None = None
    ) -> None:
        super().__init__(config, store, threshold=threshold, memory_budget=memory_budget)
        self._watched: set[Delivery] = set()

    def produce(
        self,
        topic: str,
        value: Value = None,
        key: Data | None = None,
        partition: int = -1,
        *,
        on_delivery: OnDelivery | None = None,
        timestamp: int = 0,
        headers: Headers = None,
        callback: OnDelivery | None = None,
    ) -> Future[Delivered]:
        """Queues a record, waiting only if the memory budget is full. A path or file is read to its end first.

        The value may be bytes, text, any buffer, a path, a binary file object, or a `Message` to forward.
        `on_delivery`, or `callback`, gets the error and the result on a background thread, where it must not block.
        """
        if type(value) is bytes and headers is None and (key is None or type(key) is bytes):
            is_accepted, operation = self._native.produce(topic, value, key, partition, timestamp, ())
        else:
            value = forwarded(value)
            is_accepted, operation = self._start(topic, value, key, partition, timestamp, headers)
        delivery = Delivery(operation if is_accepted else run(operation, value), self._watched)  # type: ignore[arg-type]
        if report := on_delivery or callback:
            delivery.add_done_callback(
                lambda done: report(done.exception(), None if done.exception() else done.result())
            )
        return delivery

    def poll(self, timeout: float | None = None) -> int:
        """Does nothing: deliveries are reported without it. It is here for code written for confluent-kafka."""
        return 0

    def flush(self, timeout: float | None = None) -> int:
        """Waits until every record is delivered or has failed. On a timeout, returns how many are left.

        A record's failure is raised by its future, not by this call.
        """
        watched = list(self._watched)
        try:
            run(self._native.flush(timeout))
        except (UnavailableError, KafkaError):
            return len(self)
        # Wait until the background thread has run the delivery callbacks.
        while threading.current_thread() is not Background.get().thread and not self._watched.isdisjoint(watched):
            time.sleep(0.001)
        return 0

    def init_transactions(self, timeout: float | None = None) -> None:
        """Initializes transactions for a producer that has a `transactional.id`."""
        run(self._native.init_transactions(timeout))

    def send_offsets_to_transaction(
        self, positions: Iterable[TopicPartition], group_metadata: _native.GroupMetadata, timeout: float | None = None
    ) -> None:
        """Adds a consumer's `position()` to the transaction, with its `consumer_group_metadata()`."""
        run(self._native.send_offsets_to_transaction(to_tuples(positions), group_metadata, timeout))

    def commit_transaction(self, timeout: float | None = None) -> None:
        """Waits for the transaction's uploads, and commits it. Raises `AbortedError` if a record failed."""
        run(self._native.commit_transaction(timeout))

    def abort_transaction(self, timeout: float | None = None) -> None:
        """Cancels the records that have not been sent, and aborts the transaction."""
        run(self._native.abort_transaction(timeout))

    def close(self) -> None:
        """Flushes, and frees the client."""
        if self._is_open():
            self.flush()
            self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After Ctrl-C nobody wants to wait for a store that is down.
        self._release() if kind is KeyboardInterrupt else self.close()
