"""The store."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import SimpleNamespace
from typing import Literal, overload

from . import _native
from ._background import Background
from ._blocking import run
from ._errors import ClaimCheckError
from ._types import Body, Data, Headers, to_bytes, to_header_list, to_properties

Records = Iterable[tuple[Data | None, Headers]]


@dataclass(frozen=True, eq=False)
class BaseStore:
    url: str | os.PathLike[str] = field(repr=False)
    """`s3://bucket/prefix`, `hdfs://host:port/dir`, `az://container/prefix`, `gs://bucket/prefix` or a folder."""
    _: KW_ONLY
    options: Mapping[str, str | bool | int] = field(default_factory=dict, repr=False)
    """The store's own settings, such as `endpoint` and `region`. They override the environment."""
    compress: bool = False
    """Compresses new objects with zstd."""
    encrypt: bool = False
    """Encrypts each new object to a key of its own, which only its reference holds."""
    known_as: str | None = None
    """The store's URL in references, if this process finds it elsewhere."""
    also_read: Sequence[str | BaseStore] = ()
    """Other stores that references may point to."""
    resolve_unmarked: bool = False
    """Also resolves references that have lost their header."""
    threshold: int | None = None
    """The most bytes of value and headers that `check_in` leaves in a record. Default: 990,000."""
    max_payload_size: int | None = None
    """The largest payload to read into memory. Default: 256 MiB."""
    concurrency: int | None = None
    """How many payloads are transferred at once. Default: 16 for a folder, 128 for HDFS, otherwise 32."""
    retry_for: float | None = None
    """For how many seconds a transient failure is retried. Default: 30."""

    def __post_init__(self) -> None:
        self._connect()

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_connected"}

    def _connect(self) -> _native.Store:
        """Returns this process's native store, and creates a new one after a fork."""
        background = Background.get()
        if vars(self).get("_connected", (None,))[0] is not background:
            given = {**vars(self), "url": os.fspath(self.url), "options": to_properties(self.options)}
            others = [other if isinstance(other, BaseStore) else BaseStore(other) for other in self.also_read]
            store = _native.Store(SimpleNamespace(**given), [other._connect() for other in others])
            vars(self)["_connected"] = (background, store)
        connected: _native.Store = vars(self)["_connected"][1]
        return connected

    def _batch(self, topic: str | None, records: Records) -> _native.Batch:
        """Checks in to the topic, or out if there is none."""
        bodies = [(to_bytes(value), to_header_list(headers)) for value, headers in records]
        return self._connect().check_out_all(bodies) if topic is None else self._connect().check_in_all(topic, bodies)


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
        return _results(self._batch(topic, records), return_exceptions)

    @overload
    def check_out_all(self, records: Records, *, return_exceptions: Literal[False] = False) -> Iterator[Body]: ...
    @overload
    def check_out_all(self, records: Records, *, return_exceptions: bool) -> Iterator[Body | ClaimCheckError]: ...
    def check_out_all(self, records: Records, *, return_exceptions: bool = False) -> Iterator[Body | ClaimCheckError]:
        """The inverse of `check_in_all`. Process the whole batch before you poll again."""
        return _results(self._batch(None, records), return_exceptions)


def _results(batch: _native.Batch, return_exceptions: bool) -> Iterator[Body | ClaimCheckError]:
    while True:
        try:
            result = run(batch.next())
        except ClaimCheckError as error:
            if not return_exceptions:
                raise
            result = error
        if result is None:
            return
        yield result
