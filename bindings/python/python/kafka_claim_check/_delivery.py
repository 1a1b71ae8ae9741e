"""The future that `produce` returns."""

from __future__ import annotations

import threading
from concurrent.futures import Future
from typing import Any

from . import _native
from ._background import Background
from ._errors import ClaimCheckError
from ._types import Delivered

_initializing = threading.RLock()


class Delivery(Future[Delivered]):
    """A future that is initialized on first use, because that takes longer than sending a small record."""

    def __init__(self, operation: _native.Operation, watched: set[Delivery]) -> None:
        self._unwatched = (operation, watched)

    def __getattr__(self, name: str) -> Any:
        with _initializing:
            if (unwatched := vars(self).pop("_unwatched", None)) is not None:
                self._watch(*unwatched)
        return object.__getattribute__(self, name)

    def _watch(self, operation: _native.Operation, watched: set[Delivery]) -> None:
        def complete() -> None:
            try:
                self.set_result(Delivered(*operation.result()))
            except ClaimCheckError as error:
                self.set_exception(error)
            watched.discard(self)

        # A record that has been accepted cannot be withdrawn.
        running: Future[Delivered] = Future()
        running.set_running_or_notify_cancel()
        vars(self).update(vars(running))
        watched.add(self)
        Background.get().watch(operation, complete)
