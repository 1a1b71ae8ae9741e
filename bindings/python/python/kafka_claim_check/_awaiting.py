"""Waiting for the native module in an event loop.

An operation makes progress only inside the task that awaits it, so cancelling that task cannot discard a result.
"""

from __future__ import annotations

import asyncio
import inspect
import itertools
import weakref
from collections.abc import AsyncIterable
from typing import Any

from . import _native
from ._blocking import CHUNK_SIZE
from ._types import Data, to_bytes


class _Wakeups:
    """One event loop's tasks that wait for an operation."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.notifier = _native.Notifier()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.notifier, self._wake)

    def _wake(self) -> None:
        for token in self.notifier.take():
            if token in self.waiting and not self.waiting[token].done():
                self.waiting[token].set_result(None)


_wakeups: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Wakeups] = weakref.WeakKeyDictionary()
_tokens = itertools.count()


async def run(operation: _native.Operation, source: Any = None) -> Any:
    loop, token = asyncio.get_running_loop(), next(_tokens)
    wakeups = _wakeups.get(loop) or _wakeups.setdefault(loop, _Wakeups(loop))
    try:
        while True:
            if not operation.poll(wakeups.notifier, token):
                wakeups.waiting[token] = loop.create_future()
                await wakeups.waiting[token]
            elif not operation.wants_chunk():
                return operation.result()
            elif inspect.iscoroutinefunction(source.read):
                operation.feed(await source.read(CHUNK_SIZE))
            else:
                operation.feed(await asyncio.to_thread(source.read, CHUNK_SIZE))
    finally:
        wakeups.waiting.pop(token, None)
        operation.cancel()


class Chunks:
    """Reads an async iterable as `run` reads a file."""

    def __init__(self, chunks: AsyncIterable[Data]) -> None:
        self._chunks = aiter(chunks)

    async def read(self, size: int) -> bytes:
        try:
            # An empty chunk would end the payload.
            while not (chunk := to_bytes(await anext(self._chunks))):
                pass
        except StopAsyncIteration:
            return b""
        return chunk


class Reader:
    """Streams one payload. The bytes are verified only once the stream has ended without an exception."""

    def __init__(self, reader: _native.Reader) -> None:
        self._reader = reader
        # What a cancelled `read()` had already received. The next read returns it first.
        self._received = bytearray()

    async def read(self, size: int = -1) -> bytes:
        """Returns up to `size` bytes, or all that are left, or `b""` at the end. Cancelling it loses no bytes."""
        if size < 0:
            while chunk := await self._next_chunk(CHUNK_SIZE):
                self._received += chunk
            size = len(self._received)
        elif not self._received:
            return await self._next_chunk(size)
        taken = bytes(memoryview(self._received)[:size])
        del self._received[:size]
        return taken

    async def _next_chunk(self, size: int) -> bytes:
        chunk: bytes = await run(self._reader.read(size))
        return chunk


_reader = Reader
