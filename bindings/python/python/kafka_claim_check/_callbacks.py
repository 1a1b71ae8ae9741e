"""Runs the user's callbacks for the native client's events.

An exception is logged here. The native client keeps the first, and its next `poll`, `flush` or `close` raises it.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import logging
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeAlias

from ._background import LOG
from ._errors import ClaimCheckError
from ._types import Partitions, from_tuples

Token: TypeAlias = tuple[str, float, str, list[tuple[str, str]]]

# By syslog's levels.
_LEVELS = [logging.CRITICAL] * 3 + [logging.ERROR, logging.WARNING, logging.INFO, logging.INFO, logging.DEBUG]


def logged(callback: Callable[..., object], *arguments: object) -> None:
    try:
        if inspect.iscoroutine(result := callback(*arguments)):
            result.close()
            raise TypeError("a callback must be a plain function, and this one is `async`")
    except BaseException:
        LOG.exception("The callback %s has raised an exception", getattr(callback, "__qualname__", callback))
        raise


class Callbacks:
    """The native client calls these methods on any thread.

    Python's collector cannot see into that client, so this refers to its owner weakly, and the owner has the hooks.
    """

    def __init__(self, owner: Any, properties: dict[str, str]) -> None:
        self._owner = weakref.ref(owner)
        self._name = properties.get("client.id", "rdkafka")
        self._oauth_config = properties.get("sasl.oauthbearer.config")
        self.logger = owner._hooks.get("logger")
        self.loop: asyncio.AbstractEventLoop | None = None
        """The loop that an asyncio client was last used on."""

    def log(self, level: int, facility: str, line: str) -> None:
        logged(self.logger.log, _LEVELS[level], "%s [%s] %s", facility, self._name, line)

    def stats(self, json: str) -> None:
        self._run("stats_cb", json)

    def error(self, error: ClaimCheckError) -> None:
        if not self._run("error_cb", error):
            (self.logger or LOG).log(logging.ERROR, "%s", error)

    def commit(self, error: ClaimCheckError | None, offsets: Partitions) -> None:
        if not self._run("on_commit", error, from_tuples(offsets)) and error is not None:
            LOG.warning("%s", error)

    def rebalance(self, event: str, partitions: Partitions) -> None:
        if (consumer := self._owner()) is not None:
            try:
                self._run(event, consumer, from_tuples(partitions))
            finally:
                if event != "on_assign":
                    consumer._forget_undelivered(from_tuples(partitions))

    def token(self) -> Token:
        """`oauth_cb` returns a token and when it expires, and may add a principal and extensions."""
        if (fetch := self._hook("oauth_cb")) is None:
            raise ValueError("OAUTHBEARER needs the setting oauth_cb")
        value, expires, *rest = fetch(self._oauth_config)
        if expires <= time.time():
            raise ValueError("oauth_cb has returned a token that has expired. Its time is in seconds since 1970")
        return value, expires, rest[0] if rest else "", list(dict(rest[1]).items()) if rest[1:] else []

    def _hook(self, name: str) -> Any:
        owner = self._owner()
        return None if owner is None else owner._hooks.get(name)

    def _run(self, name: str, *arguments: object) -> bool:
        """Returns whether the user has this callback."""
        if (callback := self._hook(name)) is not None:
            _on_loop(self.loop, lambda: logged(callback, *arguments))
        return callback is not None


def _on_loop(loop: asyncio.AbstractEventLoop | None, work: Callable[[], None]) -> None:
    """Runs the work on the loop's thread and waits for it. If the loop does not run, this thread does the work."""
    with contextlib.suppress(RuntimeError):
        loop = None if asyncio.get_running_loop() is loop else loop
    if loop is None or not loop.is_running():
        return work()
    done: Future[None] = Future()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                work()
                done.set_result(None)
            except BaseException as error:  # noqa: BLE001 - the waiting thread raises it
                done.set_exception(error)

    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(run)
    while wait([done], 0.1).not_done:
        if not loop.is_running() and done.cancel():
            return work()
    return done.result()
