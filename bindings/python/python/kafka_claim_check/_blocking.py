"""Waiting for the native module on the calling thread."""

from __future__ import annotations

import io
from typing import Any

from . import _native
from ._types import Readable

CHUNK_SIZE = 1 << 20


def run(operation: _native.Operation, source: Readable | None = None) -> Any:
    """An exception, such as Ctrl-C's, cancels the operation."""
    try:
        operation.wait()
        while source is not None and operation.wants_chunk():
            operation.feed(source.read(CHUNK_SIZE))
            operation.wait()
        return operation.result()
    finally:
        operation.cancel()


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
