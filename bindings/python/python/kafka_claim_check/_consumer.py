"""The consumer."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any, Self

from . import _native
from ._blocking import run
from ._errors import ClaimCheckError, ClosedError
from ._native import Message
from ._store import BaseStore
from ._types import Config, PartitionHealth, TopicPartition, from_tuples, to_properties, to_tuples

OnRebalance = Callable[[Any, list[TopicPartition]], object]


class BaseConsumer:
    """The calls that never wait for a server."""

    def __init__(
        self, config: Config, store: BaseStore, *, lazy: bool = False, memory_budget: int | None = None
    ) -> None:
        """`config` has librdkafka's properties.

        A `lazy` consumer downloads nothing until a message's `reader` or `save` is used, so payloads can be of any size.
        `memory_budget` limits the bytes that are prefetched, and is 128 MiB by default.
        """
        self._callbacks: dict[str, OnRebalance | None] = {}
        self._callback_error: BaseException | None = None
        # Weak, because Python's collector cannot see into the native consumer.
        rebalanced = weakref.WeakMethod(self._rebalanced)

        def on_rebalance(event: str, partitions: list[tuple[str, int, int]]) -> None:
            if method := rebalanced():
                method(event, from_tuples(partitions))

        self._native = _native.Consumer(to_properties(config), store._connect(), lazy, memory_budget, on_rebalance)

    def subscribe(
        self,
        topics: list[str],
        *,
        on_assign: OnRebalance | None = None,
        on_revoke: OnRebalance | None = None,
        on_lost: OnRebalance | None = None,
    ) -> None:
        """Subscribes to these topics, in place of any others.

        A callback is a plain function that takes the consumer and the partitions.
        If it raises, so does the next `poll`.
        """
        self._callbacks = {"assign": on_assign, "revoke": on_revoke, "lost": on_lost or on_revoke}
        self._native.subscribe(topics)

    def unsubscribe(self) -> None:
        """Ends the subscription."""
        self._native.subscribe([])

    def assign(self, partitions: Iterable[TopicPartition]) -> None:
        """Reads these partitions, in place of any others."""
        self._native.apply("assign", to_tuples(partitions))

    def unassign(self) -> None:
        """Stops reading every partition."""
        self._native.apply("unassign", [])

    def incremental_assign(self, partitions: Iterable[TopicPartition]) -> None:
        """Reads these partitions too."""
        self._native.apply("incremental_assign", to_tuples(partitions))

    def incremental_unassign(self, partitions: Iterable[TopicPartition]) -> None:
        """Stops reading these partitions."""
        self._native.apply("incremental_unassign", to_tuples(partitions))

    def seek(self, partition: TopicPartition) -> None:
        """Sets one partition's position, and discards its prefetched records."""
        self._native.apply("seek", to_tuples([partition]))

    def pause(self, partitions: Iterable[TopicPartition]) -> None:
        """Returns no more records from these partitions until they are resumed."""
        self._native.apply("pause", to_tuples(partitions))

    def resume(self, partitions: Iterable[TopicPartition]) -> None:
        """Undoes `pause`."""
        self._native.apply("resume", to_tuples(partitions))

    def assignment(self) -> list[TopicPartition]:
        """Returns the assigned partitions."""
        return from_tuples(self._native.assignment())

    def position(self, partitions: Iterable[TopicPartition] | None = None) -> list[TopicPartition]:
        """Returns the offset after the last record returned, for these partitions or all. Prefetching is ignored."""
        positions = from_tuples(self._native.position())
        if partitions is None:
            return positions
        known = {(it.topic, it.partition): it for it in positions}
        return [known.get((it.topic, it.partition), TopicPartition(it.topic, it.partition)) for it in partitions]

    def store_offsets(self, message: Message | None = None, *, offsets: Iterable[TopicPartition] = ()) -> None:
        """Marks a message and all before it done, or all records below the offsets."""
        if message is not None:
            self._native.store_offset(message)
        self._native.apply("store_offsets", to_tuples(offsets))

    def consumer_group_metadata(self) -> _native.GroupMetadata:
        """Returns the metadata for `send_offsets_to_transaction`. Each result can be used only once."""
        return self._native.group_metadata()

    def skip(self, error: ClaimCheckError) -> bool:
        """Skips the record that `poll` raised this error for. Returns False if it no longer blocks its partition."""
        return error.record is not None and self._native.skip(error.record)

    def erased_records(self) -> int:
        """Returns how many records have been skipped because their payloads were erased."""
        return self._native.erased_records()

    def health(self) -> list[PartitionHealth]:
        """Returns the state and lag of each assigned partition, without contacting a broker."""
        return [
            PartitionHealth(topic=topic, partition=number, state=state, offset=at, stuck_for=age, lag=lag, error=error)
            for topic, number, state, at, age, lag, error in self._native.health()
        ]

    def _commit(
        self, message: Message | None, offsets: Iterable[TopicPartition] | None, asynchronous: bool
    ) -> _native.Operation:
        return self._native.commit(message, None if offsets is None else to_tuples(offsets), asynchronous)

    def _rebalanced(self, event: str, partitions: list[TopicPartition]) -> None:
        try:
            if callback := self._callbacks.get(event):
                callback(self, partitions)
        except BaseException as error:  # noqa: BLE001 - it is raised again by the next call
            self._callback_error = error

    def _raise_callback_error(self) -> None:
        error, self._callback_error = self._callback_error, None
        if error is not None:
            raise error


class Consumer(BaseConsumer):
    """Consumes records and resolves their references. Only records that are done are committed.

    With the default properties, `poll` marks the previous record done, and `Message.ack` marks any record done.
    """

    def poll(self, timeout: float | None = None) -> Message | None:
        """Returns the next record, or None on a timeout.

        A record that cannot be resolved raises an error, and blocks its partition until it resolves or you `skip` it.
        """
        if self._callback_error is not None:
            self._raise_callback_error()
        return self._native.poll(timeout)

    def consume(self, num_messages: int = 1, timeout: float | None = None) -> list[Message]:
        """Waits for one record, and returns it with any others that are ready. By default, `ack` each."""
        self._raise_callback_error()
        messages: list[Message] = run(self._native.recv_many(num_messages, timeout, False))
        return messages

    def commit(
        self,
        message: Message | None = None,
        *,
        offsets: Iterable[TopicPartition] | None = None,
        asynchronous: bool = True,
    ) -> None:
        """Commits up to and including `message`, or `offsets`. With neither, it commits the records that are done."""
        run(self._commit(message, offsets, asynchronous))

    def committed(self, partitions: Iterable[TopicPartition], timeout: float | None = None) -> list[TopicPartition]:
        """Returns the group's committed offsets."""
        return from_tuples(run(self._native.committed(to_tuples(partitions), timeout)))

    def offsets_for_times(
        self, partitions: Iterable[TopicPartition], timeout: float | None = None
    ) -> list[TopicPartition]:
        """Returns each partition's first offset at or after a timestamp. Pass the timestamp as the `offset`."""
        return from_tuples(run(self._native.offsets_for_times(to_tuples(partitions), timeout)))

    def get_watermark_offsets(self, partition: TopicPartition, timeout: float | None = None) -> tuple[int, int]:
        """Returns a partition's low and high watermarks."""
        low, high = run(self._native.watermarks(partition.topic, partition.partition, timeout))
        return low, high

    def close(self) -> None:
        """Commits the records that are done, and leaves the group.

        It marks nothing done, so `ack` the last message first.
        """
        run(self._native.close())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        try:
            while (message := self.poll(1)) is None:
                pass
        except ClosedError:
            raise StopIteration from None
        return message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
