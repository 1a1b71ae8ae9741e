"""The producer, consumer and store for asyncio. Cancelling a call loses no record."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterable, Iterator
from typing import Any, Self

from . import _native
from ._awaiting import Chunks, Reader, run
from ._client import AsyncClient
from ._consumer import BaseConsumer, committed_by
from ._errors import ClaimCheckError, ClosedError
from ._native import Message
from ._producer import BaseProducer, is_success, prepared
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
        body: Body = await anext(self.check_in_all(topic, [(value, headers)]))
        return body

    async def check_out(self, value: Data | None, headers: Headers = None) -> Body:
        """Returns the value and headers as they were before `check_in`."""
        body: Body = await anext(self.check_out_all([(value, headers)]))
        return body

    def check_in_all(self, topic: str, records: Records, *, return_exceptions: bool = False) -> AsyncIterator[Any]:
        """Checks in pairs of value and headers, several at once, and returns them in order.

        With `return_exceptions`, a failed record's exception is returned in its place, and the others continue.
        """
        return _Results(self._batches(topic, records), return_exceptions)

    def check_out_all(self, records: Records, *, return_exceptions: bool = False) -> AsyncIterator[Any]:
        """The inverse of `check_in_all`. Process the whole batch before you poll again."""
        return _Results(self._batches(None, records), return_exceptions)


class _Results(AsyncIterator[Any]):
    """The results of a batch. It is not a generator, because a cancelled `await` would end one."""

    def __init__(self, batches: Iterator[_native.Batch], return_exceptions: bool) -> None:
        self._batches, self._return_exceptions = batches, return_exceptions
        self._batch: _native.Batch | None = None

    async def __anext__(self) -> Any:
        while batch := self._batch or next(self._batches, None):
            # An error here is no record's, as after a fork.
            self._batch, operation = batch, batch.next()
            try:
                if (result := await run(operation)) is not None:
                    return result
            except ClaimCheckError as error:
                if self._return_exceptions:
                    return error
                raise
            self._batch = None
        raise StopAsyncIteration


class _Delivery(asyncio.Future[Delivered]):
    """It tells the ledger when the program has been shown the outcome."""

    def __init__(self, sent: _native.Sent) -> None:
        super().__init__()
        self._sent = sent

    async def follow(self, topic: str) -> None:
        try:
            place = await run(self._sent.outcome())
        except ClaimCheckError as error:
            if not self.cancelled():
                self.set_exception(error)
                # The failure has been logged, so asyncio need not log it too.
                super().exception()
        else:
            if not self.cancelled():
                self.set_result(Delivered(topic, *place))

    def exception(self) -> BaseException | None:
        failure = super().exception()
        self._sent.mark_seen()
        return failure

    def result(self) -> Delivered:
        self.exception()
        return super().result()

    def __await__(self) -> Generator[Any, None, Delivered]:
        try:
            return (yield from super().__await__())
        except ClaimCheckError:
            self._sent.mark_seen()
            raise


class Producer(BaseProducer, AsyncClient):
    """Sends payloads of any size. Uploads run concurrently, and each topic gets its records in order."""

    def _start(self) -> None:
        self._following: set[asyncio.Task[None]] = set()

    async def produce(
        self,
        topic: str,
        value: Value | AsyncIterable[Data] = None,
        key: Data | None = None,
        partition: int = -1,
        *,
        timestamp: int = 0,
        headers: Headers = None,
    ) -> asyncio.Future[Delivered]:
        """Queues a record, waiting only if the memory budget is full. Returns a future of the broker's answer.

        The value may be bytes, text, any buffer, a path, a binary file object, an async iterable of chunks, or a
        `Message` to forward.
        If this call is cancelled before it returns, the record is not sent.
        """
        self._callbacks.loop = asyncio.get_running_loop()
        is_chunks = isinstance(value, AsyncIterable) and not hasattr(value, "read")
        source = Chunks(value) if is_chunks else prepared(value)  # type: ignore[arg-type]
        sent = self._accept(topic, source, key, partition, timestamp, headers)
        delivery = _Delivery(sent if type(sent) is _native.Sent else await run(sent, source))
        task = asyncio.create_task(delivery.follow(topic))
        self._following.add(task)
        task.add_done_callback(self._following.discard)
        return delivery

    async def flush(self, timeout: float | None = None) -> int:
        """Waits until every record is delivered or has failed. On a timeout, returns how many are left.

        It raises a callback's exception, but not a record's failure.
        """
        native = self._native
        left = 0 if await run(native.flush(timeout)) else max(1, native.in_flight_count())
        native.raise_callback_error()
        return left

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
        """Flushes, and frees the client. It raises a record's failure that no future has shown."""
        await self._close(should_raise=True)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        # Ctrl-C cancels the main task, and nobody then wants to wait for a store that is down.
        if kind in (asyncio.CancelledError, KeyboardInterrupt):
            self._release()
        else:
            await self._close(should_raise=is_success(error))

    async def _close(self, should_raise: bool) -> None:
        loop = asyncio.get_running_loop()
        while self._is_open():
            await run(self._native.flush(None))
            following = [task for task in self._following if task.get_loop() is loop]
            if not following:
                return self._finish(should_raise)
            # Whoever awaits these futures sees their outcomes, and may send more.
            await asyncio.wait(following)


class Consumer(BaseConsumer, AsyncClient):
    """Consumes records and resolves their references.

    Handlers may still be running at the next poll, so by default only `Message.ack` marks a record done.
    """

    async def poll(self, timeout: float | None = None) -> Message | None:
        """Returns the next record, or None on a timeout.

        A record that cannot be resolved raises an error, and blocks its partition until it resolves or you `skip` it.
        """
        messages = await self.consume(1, timeout)
        return messages[0] if messages else None

    async def consume(self, num_messages: int = 1, timeout: float | None = None) -> list[Message]:
        """Waits for one record, and returns it with any others that are ready."""
        # Records may always be ready, and other tasks need the loop too.
        await asyncio.sleep(0)
        self._callbacks.loop = asyncio.get_running_loop()
        if not self._undelivered:
            await run(self._native.recv_many(num_messages, timeout, True, self._undelivered))
        return self._take_undelivered(num_messages)

    async def commit(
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
        has_committed = await run(self._commit(message, offsets, asynchronous))
        if asynchronous or not has_committed:
            return None if asynchronous else []
        return committed_by(message, offsets) or await self.committed(self.assignment())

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
        self._callbacks.loop = asyncio.get_running_loop()
        try:
            await run(self._native.close())
        finally:
            self._ended.set()
            self._undelivered.clear()
        self._native.raise_callback_error()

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
