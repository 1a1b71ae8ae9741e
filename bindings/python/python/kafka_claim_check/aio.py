"""The producer, consumer and store for asyncio. Cancelling a call loses no record."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

from . import _native
from ._awaiting import Reader, run
from ._consumer import BaseConsumer
from ._errors import ClaimCheckError, ClosedError, KafkaError, UnavailableError
from ._native import Message
from ._producer import BaseProducer, forwarded
from ._store import BaseStore, Records
from ._types import Body, Data, Delivered, Headers, TopicPartition, Value, from_tuples, to_tuples

__all__ = ["Consumer", "PayloadStore", "Producer", "Reader"]


class PayloadStore(BaseStore):
    """The asyncio form of `PayloadStore`. Any producer or consumer accepts either form."""

    async def check(self, *, read_only: bool = False) -> None:
        """Tests the store, and raises an error for a fault such as wrong credentials or a missing bucket."""
        await run(self._connect().check(read_only))

    async def link(self, reference: _native.Reference, expires: float = 3600) -> str:
        """Returns a presigned URL that works for `expires` seconds. The payload cannot be compressed or encrypted."""
        url: str = await run(self._connect().link(reference, expires))
        return url

    async def check_in(self, topic: str, value: Data | None, headers: Headers = None) -> Body:
        """Returns the value and headers to send: unchanged if they fit, and otherwise a reference and its header."""
        body: Body = await run(self._batch(topic, [(value, headers)]).next())
        return body

    async def check_out(self, value: Data | None, headers: Headers = None) -> Body:
        """Returns the value and headers as they were before `check_in`."""
        body: Body = await run(self._batch(None, [(value, headers)]).next())
        return body

    def check_in_all(self, topic: str, records: Records, *, return_exceptions: bool = False) -> AsyncIterator[Any]:
        """Checks in pairs of value and headers, several at once, and returns them in order.

        With `return_exceptions`, a failed record's exception is returned in its place, and the others continue.
        """
        return _Results(self._batch(topic, records), return_exceptions)

    def check_out_all(self, records: Records, *, return_exceptions: bool = False) -> AsyncIterator[Any]:
        """The inverse of `check_in_all`. Process the whole batch before you poll again."""
        return _Results(self._batch(None, records), return_exceptions)


class _Results(AsyncIterator[Any]):
    """The results of a batch. It is not a generator, because a cancelled `await` would end one."""

    def __init__(self, batch: _native.Batch, return_exceptions: bool) -> None:
        self._batch, self._return_exceptions = batch, return_exceptions

    async def __anext__(self) -> Any:
        try:
            result = await run(self._batch.next())
        except ClaimCheckError as error:
            if self._return_exceptions:
                return error
            raise
        if result is None:
            raise StopAsyncIteration
        return result


class Producer(BaseProducer):
    """Sends payloads of any size. Uploads run concurrently, and each topic gets its records in order."""

    async def produce(
        self,
        topic: str,
        value: Value = None,
        key: Data | None = None,
        partition: int = -1,
        *,
        timestamp: int = 0,
        headers: Headers = None,
    ) -> asyncio.Future[Delivered]:
        """Queues a record, waiting only if the memory budget is full. Returns a future of the broker's answer.

        The value may be bytes, text, any buffer, a path, a binary file object, or a `Message` to forward.
        If this call is cancelled before it returns, the record is not sent.
        """

        async def delivered(delivery: _native.Operation) -> Delivered:
            return Delivered(*await run(delivery))

        value = forwarded(value)
        is_accepted, operation = self._start(topic, value, key, partition, timestamp, headers)
        return asyncio.ensure_future(delivered(operation if is_accepted else await run(operation, value)))

    async def flush(self, timeout: float | None = None) -> int:
        """Waits until every record is delivered or has failed. On a timeout, returns how many are left."""
        try:
            await run(self._native.flush(timeout))
        except (UnavailableError, KafkaError):
            return len(self)
        return 0

    async def init_transactions(self, timeout: float | None = None) -> None:
        """Initializes transactions for a producer that has a `transactional.id`."""
        await run(self._native.init_transactions(timeout))

    async def send_offsets_to_transaction(
        self, positions: Iterable[TopicPartition], group_metadata: _native.GroupMetadata, timeout: float | None = None
    ) -> None:
        """Adds a consumer's `position()` to the transaction, with its `consumer_group_metadata()`."""
        await run(self._native.send_offsets_to_transaction(to_tuples(positions), group_metadata, timeout))

    async def commit_transaction(self, timeout: float | None = None) -> None:
        """Waits for the transaction's uploads, and commits it. Raises `AbortedError` if a record failed."""
        await run(self._native.commit_transaction(timeout))

    async def abort_transaction(self, timeout: float | None = None) -> None:
        """Cancels the records that have not been sent, and aborts the transaction."""
        await run(self._native.abort_transaction(timeout))

    async def close(self) -> None:
        """Flushes, and frees the client."""
        if self._is_open():
            await self.flush()
            self._release()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # Ctrl-C cancels the main task, and nobody then wants to wait for a store that is down.
        self._release() if kind in (asyncio.CancelledError, KeyboardInterrupt) else await self.close()


class Consumer(BaseConsumer):
    """Consumes records and resolves their references.

    Handlers may still be running at the next poll, so by default only `Message.ack` marks a record done.
    """

    async def poll(self, timeout: float | None = None) -> Message | None:
        """Returns the next record, or None on a timeout.

        A record that cannot be resolved raises an error, and blocks its partition until it resolves or you `skip` it.
        """
        return next(iter(await self.consume(1, timeout)), None)

    async def consume(self, num_messages: int = 1, timeout: float | None = None) -> list[Message]:
        """Waits for one record, and returns it with any others that are ready."""
        # Records may always be ready, and other tasks need the loop too.
        await asyncio.sleep(0)
        self._raise_callback_error()
        messages: list[Message] = await run(self._native.recv_many(num_messages, timeout, True))
        return messages

    async def commit(
        self,
        message: Message | None = None,
        *,
        offsets: Iterable[TopicPartition] | None = None,
        asynchronous: bool = True,
    ) -> None:
        """Commits up to and including `message`, or `offsets`. With neither, it commits the records that are done."""
        await run(self._commit(message, offsets, asynchronous))

    async def committed(
        self, partitions: Iterable[TopicPartition], timeout: float | None = None
    ) -> list[TopicPartition]:
        """Returns the group's committed offsets."""
        return from_tuples(await run(self._native.committed(to_tuples(partitions), timeout)))

    async def offsets_for_times(
        self, partitions: Iterable[TopicPartition], timeout: float | None = None
    ) -> list[TopicPartition]:
        """Returns each partition's first offset at or after a timestamp. Pass the timestamp as the `offset`."""
        return from_tuples(await run(self._native.offsets_for_times(to_tuples(partitions), timeout)))

    async def get_watermark_offsets(self, partition: TopicPartition, timeout: float | None = None) -> tuple[int, int]:
        """Returns a partition's low and high watermarks."""
        low, high = await run(self._native.watermarks(partition.topic, partition.partition, timeout))
        return low, high

    async def close(self) -> None:
        """Commits the records that are done, and leaves the group. It marks nothing done."""
        await run(self._native.close())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        try:
            while (message := await self.poll(1)) is None:
                pass
        except ClosedError:
            raise StopAsyncIteration from None
        return message

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
