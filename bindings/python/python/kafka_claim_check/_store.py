"""The store."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Literal, overload

from . import _native
from ._background import Background
from ._blocking import run
from ._config import to_properties
from ._errors import ClaimCheckError
from ._types import Body, Data, Headers, to_bytes, to_header_list

Records = Iterable[tuple[Data | None, Headers]]
Size = int | str
"""A number of bytes, or text such as `"16 MiB"`."""
Seconds = float | str
"""A number of seconds, or text such as `"12h"`."""

_WINDOW_BYTES, _WINDOW_RECORDS = 128 << 20, 10_000
_NOT_OPTIONS = ("url", "options", "also_read")
_DURATIONS = ("retry_for", "stall_timeout", "max_upload_age")


@dataclass(frozen=True, eq=False)
class BaseStore:
    url: str | os.PathLike[str] = field(repr=False)
    """`s3://bucket/prefix`, `hdfs://host:port/dir`, `az://container/prefix`, `gs://bucket/prefix` or a folder."""
    _: KW_ONLY
    options: Mapping[str, str | bool | int] = field(default_factory=dict, repr=False)
    """The settings of the store's client, such as `endpoint` and `region`. They override the environment."""
    compress: bool = False
    """Compresses new objects with zstd."""
    encrypt: bool = False
    """Encrypts each new object to a key of its own, which only its reference holds."""
    known_as: str | None = None
    """The store's URL in references, if this process finds it elsewhere."""
    also_read: Sequence[str | BaseStore] = ()
    """Other stores that references may point to. One that is given by its URL takes this store's options."""
    resolve_unmarked: bool | None = None
    """Which values without the header are resolved. By default, the references that say what they are.

    `True` adds older references. With `False`, a value without the header is always data.
    """
    checksum: Literal["blake3", "sha256"] | None = None
    """The checksum algorithm of new references. Default: BLAKE3."""
    threshold: Size | None = None
    """The most bytes of value and headers that `check_in` leaves in a record. Default: 990,000."""
    max_payload_size: Size | None = None
    """The largest payload to read into memory. Default: 256 MiB."""
    batch_memory_budget: Size | None = None
    """The memory that all calls of `check_in_all` and `check_out_all` share. Default: 128 MiB."""
    concurrency: int | None = None
    """How many payloads are transferred at once. Default: 16 for a folder, 128 for HDFS, otherwise 32."""
    part_size: Size | None = None
    """The size of an upload's parts and a download's ranges. Default: 8 MiB."""
    parts_in_flight: int | None = None
    """How many parts or ranges of one object are transferred at once. Default: 8."""
    retry_for: Seconds | None = None
    """How long a transient failure is retried. Default: 30 seconds."""
    stall_timeout: Seconds | None = None
    """How long a download may receive nothing before it is retried. Default: 20 seconds."""
    max_upload_age: Seconds | None = None
    """How long an upload may take. Default: 12 hours."""
    hedge: bool | None = None
    """Whether a late request is sent a second time. Default: on."""

    def __post_init__(self) -> None:
        # Each character would be a base, and `/` is the whole filesystem.
        if isinstance(self.also_read, str):
            raise TypeError("also_read takes a list of URLs or stores, not one string")
        self._connect()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_connected"}

    def _connect(self) -> _native.Store:
        """Returns this process's native store, and creates a new one after a fork."""
        background = Background.get()
        if vars(self).get("_connected", (None,))[0] is not background:
            others = [other._connect() for other in self.also_read if isinstance(other, BaseStore)]
            store = _native.Store(os.fspath(self.url), self._named_options(), others)
            vars(self)["_connected"] = (background, store)
        connected: _native.Store = vars(self)["_connected"][1]
        return connected

    def _named_options(self) -> list[tuple[str, str]]:
        """Returns the options as the native store parses them."""
        given = {it.name: getattr(self, it.name) for it in fields(BaseStore) if it.name not in _NOT_OPTIONS}
        given["check_in_threshold"] = given.pop("threshold")
        for name in _DURATIONS:
            if isinstance(given[name], int | float):
                given[name] = f"{given[name]:f}s"
        urls = [("also_read", os.fspath(other)) for other in self.also_read if not isinstance(other, BaseStore)]
        return [*to_properties(given).items(), *urls, *to_properties(self.options).items()]

    def _batches(self, topic: str | None, records: Records) -> Iterator[_native.Batch]:
        """Checks in to the topic, or out if there is none. It takes only so many records at a time from the caller."""
        store = self._connect()
        return (store.check_out_all(it) if topic is None else store.check_in_all(topic, it) for it in _windows(records))


def _windows(records: Records) -> Iterator[list[Body]]:
    """If the caller's iterable raises, the records that it has already given come first."""
    window: list[Body] = []
    size = 0
    try:
        for value, headers in records:
            window.append((to_bytes(value), to_header_list(headers)))
            size += len(window[-1][0] or b"")
            if size >= _WINDOW_BYTES or len(window) == _WINDOW_RECORDS:
                yield window
                window, size = [], 0
    except Exception:
        yield window
        raise
    yield window


class PayloadStore(BaseStore):
    """Where large payloads are kept. It can be pickled, and used on both sides of a fork.

    `Producer` and `Consumer` use it for you. `check_in` and `check_out` are for any other Kafka client.
    """

    def check(self, *, read_only: bool = False) -> None:
        """Tests the store, and raises an error for a fault such as wrong credentials or a missing bucket."""
        run(self._connect().check(read_only))

    def link(self, reference: _native.Reference, expires: float = 3600) -> str:
        """Returns a presigned URL that works for `expires` seconds. The payload cannot be compressed or encrypted."""
        url: str = run(self._connect().link(reference, expires))
        return url

    def check_in(self, topic: str, value: Data | None, headers: Headers = None) -> Body:
        """Returns the value and headers to send: unchanged if they fit, and otherwise a reference and its header."""
        return next(self.check_in_all(topic, [(value, headers)]))

    def check_out(self, value: Data | None, headers: Headers = None) -> Body:
        """Returns the value and headers as they were before `check_in`."""
        return next(self.check_out_all([(value, headers)]))

    @overload
    def check_in_all(
        self, topic: str, records: Records, *, return_exceptions: Literal[False] = False
    ) -> Iterator[Body]: ...
    @overload
    def check_in_all(
        self, topic: str, records: Records, *, return_exceptions: bool
    ) -> Iterator[Body | ClaimCheckError]: ...
    def check_in_all(
        self, topic: str, records: Records, *, return_exceptions: bool = False
    ) -> Iterator[Body | ClaimCheckError]:
        """Checks in pairs of value and headers, several at once, and returns them in order.

        With `return_exceptions`, a failed record's exception is returned in its place, and the others continue.
        """
        return _results(self._batches(topic, records), return_exceptions)

    @overload
    def check_out_all(self, records: Records, *, return_exceptions: Literal[False] = False) -> Iterator[Body]: ...
    @overload
    def check_out_all(self, records: Records, *, return_exceptions: bool) -> Iterator[Body | ClaimCheckError]: ...
    def check_out_all(self, records: Records, *, return_exceptions: bool = False) -> Iterator[Body | ClaimCheckError]:
        """The inverse of `check_in_all`. Process the whole batch before you poll again."""
        return _results(self._batches(None, records), return_exceptions)


def _results(batches: Iterator[_native.Batch], return_exceptions: bool) -> Iterator[Body | ClaimCheckError]:
    for batch in batches:
        while True:
            # An error here is no record's, as after a fork.
            operation = batch.next()
            try:
                result = run(operation)
            except ClaimCheckError as error:
                if not return_exceptions:
                    raise
                result = error
            if result is None:
                break
            yield result
