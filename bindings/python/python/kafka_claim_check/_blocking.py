"""Waiting for the native module on the calling thread."""

from __future__ import annotations

import io
import selectors
from typing import Any

from . import _native
from ._types import Readable

CHUNK_SIZE = 1 << 20


def is_green() -> bool:
    """Returns whether gevent or eventlet has patched the process, so that a native wait would stop every greenlet."""
    return selectors.DefaultSelector.__module__ != "selectors"


def run(operation: _native.Operation, source: Readable | None = None) -> Any:
    """An exception, such as Ctrl-C's, cancels the operation."""
    wait = _wait_by_selector if is_green() else _native.Operation.wait
    try:
        wait(operation)
        while source is not None and operation.wants_chunk():
            operation.feed(source.read(CHUNK_SIZE))
            wait(operation)
        return operation.result()
    finally:
        operation.cancel()


def _wait_by_selector(operation: _native.Operation) -> None:
    notifier = _native.Notifier()
    with selectors.DefaultSelector() as selector:
        selector.register(notifier, selectors.EVENT_READ)
        while not operation.poll(notifier, 0):
            selector.select()
            notifier.take()


class _RawReader(io.RawIOBase):
    def __init__(self, reader: _native.Reader) -> None:
        self._reader = reader

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk: bytes = run(self._reader.read(len(buffer)))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: run(self._reader.read(CHUNK_SIZE)), b""))

    def close(self) -> None:
        super().close()
        vars(self).pop("_reader", None)


def _reader(reader: _native.Reader) -> io.BufferedReader:
    """`Message.reader` calls this."""
    return io.BufferedReader(_RawReader(reader), CHUNK_SIZE)
