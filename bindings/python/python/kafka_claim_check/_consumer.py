"""The consumer."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any, Self

from . import _native
from ._blocking import is_green, run
from ._client import BlockingClient, Client
from ._config import Config
from ._errors import ClaimCheckError, ClosedError
from ._native import GroupMetadata, Message, Operation
from ._store import BaseStore
from ._types import PartitionHealth, TopicPartition, from_tuples, to_tuples

OnRebalance = Callable[[Any, list[TopicPartition]], object]


class BaseConsumer(Client):
    """The calls that never wait for a server."""

    _native: _native.Consumer

    def __init__(
        self, config: Config, store: BaseStore, *, lazy: bool = False, memory_budget: int | None = None
    ) -> None:
        """`config` has librdkafka's properties.

        A `lazy` consumer downloads nothing until a message's `reader` or `save` is used, so payloads can be of any size.
        `memory_budget` limits the bytes that are prefetched, and is 128 MiB by default.
        """
        # Received, and not yet returned. A message waits here if an exception ends the call that received it.
        self._undelivered: list[Message] = []
        # For each thread or greenlet, `last` is a list with the message that its last `poll` returned.
        self._polled = threading.local()
        self._is_green = is_green()
        super().__init__(
            config,
            lambda properties, callbacks: _native.Consumer(
                properties, store._connect(), lazy, memory_budget, callbacks
            ),
        )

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
        If it raises, so does the call that ran it.
        """
        self._hooks.update(on_assign=on_assign, on_revoke=on_revoke, on_lost=on_lost or on_revoke)
        self._native.subscribe(topics)

    def unsubscribe(self) -> None:
        """Ends the subscription."""
        self._native.subscribe([])

    def assign(self, partitions: Iterable[TopicPartition]) -> None:
        """Reads these partitions, in place of any others."""
        self._native.apply("assign", to_tuples(partitions))
        self._undelivered.clear()

    def unassign(self) -> None:
        """Stops reading every partition."""
        self._native.apply("unassign", [])
        self._undelivered.clear()

    def incremental_assign(self, partitions: Iterable[TopicPartition]) -> None:
        """Reads these partitions too."""
        self._native.apply("incremental_assign", to_tuples(partitions))

    def incremental_unassign(self, partitions: Iterable[TopicPartition]) -> None:
        """Stops reading these partitions."""
        partitions = list(partitions)
        self._native.apply("incremental_unassign", to_tuples(partitions))
        self._forget_undelivered(partitions)

    def seek(self, partition: TopicPartition) -> None:
        """Sets one partition's position, and discards its prefetched records."""
        self._native.apply("seek", to_tuples([partition]))
        self._forget_undelivered([partition])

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
        known = {it: it for it in from_tuples(self._native.position())}
        for message in reversed(self._undelivered):
            first = TopicPartition(message.topic(), message.partition(), message.offset())
            known[first] = first
        asked = known if partitions is None else [TopicPartition(it.topic, it.partition) for it in partitions]
        return [known.get(it, it) for it in asked]

    def memberid(self) -> str | None:
        """Returns this consumer's id in its group, or None until it has joined."""
        member: str | None = self._native.member_id()
        return member

    def store_offsets(self, message: Message | None = None, *, offsets: Iterable[TopicPartition] = ()) -> None:
        """Marks a message and all before it done, or all records below the offsets."""
        if message is not None:
            self._native.store_offset(message)
        self._native.apply("store_offsets", to_tuples(offsets))

    def consumer_group_metadata(self) -> GroupMetadata:
        """Returns the metadata for `send_offsets_to_transaction`. Each result can be used only once."""
        return self._native.group_metadata()

    def skip(self, error: ClaimCheckError) -> bool:
        """Skips the record that `poll` raised this error for. Returns False if it no longer blocks its partition."""
        return error.record is not None and self._native.skip(error.record)

    def erased_records(self) -> int:
        """Returns how many records have been skipped because their payloads were erased."""
        return self._native.erased_records()

    def expired_records(self) -> int:
        """Returns how many records have been skipped because Kafka dropped them after they were fetched."""
        return self._native.expired_records()

    def health(self) -> list[PartitionHealth]:
        """Returns the state and lag of each assigned partition, without contacting a broker."""
        return [
            PartitionHealth(topic=topic, partition=number, state=state, offset=at, stuck_for=age, lag=lag, error=error)
            for topic, number, state, at, age, lag, error in self._native.health()
        ]

    def _commit(
        self, message: Message | None, offsets: Iterable[TopicPartition] | None, asynchronous: bool
    ) -> Operation:
        if message is None and offsets is None and self._undelivered and self._native.is_done_on_receipt:
            offsets = [it for it in self.position() if it.offset >= 0]
        return self._native.commit(message, None if offsets is None else to_tuples(offsets), asynchronous)

    def _forget_undelivered(self, partitions: Iterable[TopicPartition]) -> None:
        gone = {(it.topic, it.partition) for it in partitions}
        self._undelivered[:] = [it for it in self._undelivered if (it.topic(), it.partition()) not in gone]

    def _take_undelivered(self, limit: int) -> list[Message]:
        self._native.raise_callback_error()
        # No call follows, so no signal's handler can run between here and the caller.
        messages = self._undelivered[:limit]
        del self._undelivered[:limit]
        return messages


def committed_by(message: Message | None, offsets: list[TopicPartition] | None) -> list[TopicPartition] | None:
    """Returns what a commit with these arguments has committed, or None if only the broker knows."""
    if message is not None:
        return [TopicPartition(message.topic(), message.partition(), message.offset() + 1)]
    return None if offsets is None else from_tuples(to_tuples(offsets))


class Consumer(BaseConsumer, BlockingClient):
    """Consumes records and resolves their references. Only records that are done are committed.

    With the default properties, `poll` marks the previous record done, and `Message.ack` marks any record done.
    """

    def poll(self, timeout: float | None = None) -> Message | None:
        """Returns the next record, or None on a timeout.

        A record that cannot be resolved raises an error, and blocks its partition until it resolves or you `skip` it.
        """
        last: list[Message] = self._polled.__dict__.setdefault("last", [])
        if self._undelivered or self._is_green:
            last[:] = self.consume(1, timeout)
            return last[0] if last else None
        try:
            self._native.poll(timeout, last)
            return last[0] if last else None
        except BaseException:
            self._undelivered += last
            last.clear()
            raise

    def consume(self, num_messages: int = 1, timeout: float | None = None) -> list[Message]:
        """Waits for one record, and returns it with any others that are ready. By default, `ack` each."""
        self._native.finish_previous(self._polled.__dict__.setdefault("last", []))
        if not self._undelivered:
            run(self._native.recv_many(num_messages, timeout, False, self._undelivered))
        return self._take_undelivered(num_messages)

    def commit(
        self,
        message: Message | None = None,
        *,
        offsets: Iterable[TopicPartition] | None = None,
        asynchronous: bool = True,
    ) -> list[TopicPartition] | None:
        """Commits up to and including `message`, or `offsets`. With neither, it commits the records that are done.

        Unless it is `asynchronous`, it returns the committed offsets, which are none if there was nothing new.
        """
        offsets = None if offsets is None else list(offsets)
        has_committed = run(self._commit(message, offsets, asynchronous))
        if asynchronous or not has_committed:
            return None if asynchronous else []
        return committed_by(message, offsets) or self.committed(self.assignment())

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

        It marks nothing done, so `ack` the last message first. It raises a callback's exception.
        """
        try:
            run(self._native.close())
        finally:
            self._ended.set()
            self._undelivered.clear()
        self._native.raise_callback_error()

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
