"""The producer."""

from __future__ import annotations

import math
import mmap
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, Literal, Self

from . import _native
from ._background import Background
from ._blocking import run
from ._client import BlockingClient, Client
from ._config import Config
from ._delivery import Delivery, Reporter
from ._errors import ClosedError
from ._store import BaseStore
from ._types import Data, Delivered, Headers, TopicPartition, Value, to_bytes, to_header_list, to_tuples

OnDelivery = Callable[[BaseException | None, Delivered], object]


def prepared(value: Value) -> Value:
    """Returns bytes, a path, a reference, a file object or None.

    A `Message` becomes its reference if it has one, and otherwise a reader of its payload.
    """
    if isinstance(value, _native.Message):
        return value.reference() or value.reader()
    # A memory map has `read`, but it is a buffer: all of it is sent, wherever its position is.
    is_file = hasattr(value, "read") and not isinstance(value, mmap.mmap)
    return value if is_file or isinstance(value, os.PathLike | _native.Reference) else to_bytes(value)


def is_success(error: BaseException | None) -> bool:
    """Returns whether a `with` block has ended well. Otherwise its own exception matters more than the producer's."""
    return error is None or (isinstance(error, SystemExit) and not error.code)


class _Closed:
    def __getattr__(self, name: str) -> Any:
        raise ClosedError("the producer has been closed")


class BaseProducer(Client):
    def __init__(
        self,
        config: Config,
        store: BaseStore,
        *,
        threshold: int | None = None,
        memory_budget: int | None = None,
        order: Literal["per_topic", "per_key"] = "per_topic",
        never_offload: Iterable[str] = (),
    ) -> None:
        """`config` has librdkafka's properties.

        A payload is offloaded if it is longer than `threshold`, or its record would not fit `message.max.bytes`.
        `memory_budget` limits the bytes of the payloads that are being uploaded, and is 256 MiB by default.
        With `order="per_key"`, a record waits only for the uploads with its key or its explicit partition.
        A record for a topic in `never_offload` is sent inline, or refused.
        """
        if order not in ("per_topic", "per_key"):
            raise ValueError(f'order is "per_topic" or "per_key", not {order!r}')
        if isinstance(never_offload, str):
            raise TypeError("never_offload takes a list of topics, not one string")
        options = {
            "threshold": threshold,
            "memory_budget": memory_budget,
            "per_key": order == "per_key",
            "never_offload": list(never_offload),
        }
        super().__init__(
            config, lambda properties, callbacks: _native.Producer(properties, store._connect(), callbacks, options)
        )
        self._start()

    def __len__(self) -> int:
        """How many records are not yet delivered, uploads included."""
        return int(self._native.in_flight_count())

    def __bool__(self) -> bool:
        return True

    def begin_transaction(self) -> None:
        """Begins a transaction."""
        self._native.begin_transaction()

    def _start(self) -> None:
        """Sets up what follows the deliveries."""
        raise NotImplementedError

    def _accept(
        self, topic: str, value: Value, key: Data | None, partition: int, timestamp: int, headers: Headers
    ) -> Any:
        """Takes a `prepared` value. Returns a `Sent`, or an operation that reads the value and then returns one."""
        is_file = hasattr(value, "read") and not isinstance(value, os.PathLike)
        return self._native.produce(
            topic, is_file or value, to_bytes(key), partition, timestamp, to_header_list(headers)
        )

    def _raise_callback_error(self, native: Any) -> None:
        native.raise_callback_error()

    def _is_open(self) -> bool:
        return isinstance(self._native, _native.Producer)

    def _release(self) -> None:
        self._ended.set()
        self._native = _Closed()

    def _finish(self, should_raise: bool) -> None:
        """Frees the client after the last flush, and raises what nobody has been shown. All of it has been logged."""
        native = self._native
        if isinstance(native, _Closed):
            return
        self._release()
        Background.get().forward_log()
        if should_raise:
            self._raise_callback_error(native)
            if unseen := native.take_unseen():
                error, count = unseen
                error.add_note(f"No future or callback has shown this. Records that failed unseen: {count}")
                raise error


class Producer(BaseProducer, BlockingClient):
    """Sends payloads of any size. Uploads run concurrently, and each topic gets its records in order.

    It is thread-safe.
    """

    def _start(self) -> None:
        self._reporter = Reporter()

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
        `on_delivery`, or `callback`, gets the error and the record on this producer's own thread.
        """
        if type(value) is bytes and headers is None and (key is None or type(key) is bytes):
            sent = self._native.produce(topic, value, key, partition, timestamp, ())
        else:
            value, key, headers = prepared(value), to_bytes(key), to_header_list(headers)
            sent = self._accept(topic, value, key, partition, timestamp, headers)
        delivery = Delivery(sent if type(sent) is _native.Sent else run(sent, value), topic, self._reporter)  # type: ignore[arg-type]
        self._reporter.note_send()
        if report := on_delivery or callback:
            parts = {"_key": key, "_value": value if isinstance(value, bytes) else None, "_headers": headers or None}
            delivery._start(False, self._reporter.calling(report, parts))
        return delivery

    def produce_batch(
        self,
        topic: str,
        messages: Iterable[Mapping[str, Any]],
        partition: int = -1,
        *,
        on_delivery: OnDelivery | None = None,
        callback: OnDelivery | None = None,
    ) -> int:
        """Produces each mapping of `produce`'s arguments, and returns how many there were."""
        defaults = {"partition": partition, "callback": on_delivery or callback}
        return len([self.produce(topic, **{**defaults, **message}) for message in messages])

    def poll(self, timeout: float | None = None) -> int:
        """Raises a callback's exception, if there is one. Deliveries are reported without it, so it returns 0 at once."""
        self._raise_callback_error(self._native)
        return 0

    def flush(self, timeout: float | None = None) -> int:
        """Waits until every record is delivered or has failed, including those that delivery callbacks send.

        On a timeout, it returns how many are left. It raises a callback's exception, but not a record's failure.
        """
        native = self._native
        left = self._settle(timeout)
        Background.get().forward_log()
        self._raise_callback_error(native)
        return left

    def _settle(self, timeout: float | None) -> int:
        native, reporter = self._native, self._reporter
        deadline = math.inf if timeout is None or timeout < 0 else time.monotonic() + timeout
        while True:
            sends = reporter.sends_in_callbacks
            if not run(native.flush(None if deadline == math.inf else max(0, deadline - time.monotonic()))):
                return max(1, int(native.in_flight_count()))
            if (left := reporter.wait(deadline)) or sends == reporter.sends_in_callbacks:
                return left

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

    def close(self) -> bool:
        """Flushes, and frees the client. It raises a record's failure that no future or callback has shown."""
        self._close(should_raise=True)
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        # After Ctrl-C nobody wants to wait for a store that is down.
        self._release() if kind is KeyboardInterrupt else self._close(should_raise=is_success(error))

    def _raise_callback_error(self, native: Any) -> None:
        self._reporter.raise_callback_error()
        native.raise_callback_error()

    def _close(self, should_raise: bool) -> None:
        if self._is_open():
            self._settle(None)
            self._finish(should_raise)
