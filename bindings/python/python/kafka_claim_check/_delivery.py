"""The future that the blocking `produce` returns, and the thread that completes it."""

from __future__ import annotations

import _thread
import dataclasses
import itertools
import selectors
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from . import _native
from ._background import LOG
from ._blocking import run
from ._callbacks import logged
from ._errors import ClaimCheckError
from ._types import Delivered

# The thread ends after this long without work, so that a producer which is never closed leaves none behind.
_IDLE_SECONDS = 1.0


class Delivery(Future[Delivered]):
    """A future that is initialized on first use, because that takes longer than sending a small record."""

    def __init__(self, sent: _native.Sent, topic: str, reporter: Reporter) -> None:
        self._sent, self._topic, self._reporter = sent, topic, reporter

    def __getattr__(self, name: str) -> Any:
        # After a fork this raises, before the lock can be touched.
        is_done = self._sent.is_done()
        with self._reporter.initializing:
            if "_token" not in vars(self):
                self._start(is_done)
        return object.__getattribute__(self, name)

    def _start(self, is_done: bool, callback: Callable[[Future[Delivered]], None] | None = None) -> None:
        """The callback is added before the reporter has the future, so that it runs on the reporter's thread."""
        super().__init__()
        self.set_running_or_notify_cancel()
        if callback is not None:
            self.add_done_callback(callback)
        if is_done:
            self._complete(lambda: run(self._sent.outcome()))
        self._token = -1 if is_done else self._reporter.watch(self, self._sent.outcome())

    def cancel(self) -> bool:
        """A record that has been accepted cannot be withdrawn."""
        return False

    def result(self, timeout: float | None = None) -> Delivered:
        self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.done():
            self._reporter.attend_to(self._token)
        failure = super().exception(timeout)
        self._sent.mark_seen()
        return failure

    def _complete(self, outcome: Callable[[], Any]) -> None:
        if self.done():
            return
        try:
            place = outcome()
        except ClaimCheckError as error:
            self.set_exception(error)
        else:
            self.set_result(Delivered(self._topic, *place))


class Reporter:
    """Completes one producer's futures on a thread of its own, so that a callback can hold up no other producer.

    A signal's handler may interrupt any step here, and call `flush`. So the thread never waits for a caller's lock,
    and whoever waits for a future wakes the thread again.
    """

    def __init__(self) -> None:
        self.initializing = threading.RLock()
        self.sends_in_callbacks = 0
        self._raised: BaseException | None = None
        self._tokens = itertools.count()
        # A future stays here until its callbacks have returned.
        self._watched: dict[int, Delivery] = {}
        self._outcomes: dict[int, _native.Operation] = {}
        self._serving = threading.Lock()
        self._starts_by = 0.0
        self._notifier: _native.Notifier | None = None
        self._thread: threading.Thread | None = None

    def watch(self, delivery: Delivery, outcome: _native.Operation) -> int:
        token = next(self._tokens)
        self._outcomes[token], self._watched[token] = outcome, delivery
        self._wake(token)
        return token

    def calling(self, report: Callable[..., object], parts: dict[str, Any]) -> Callable[[Future[Delivered]], None]:
        """Returns a future's callback that calls `on_delivery`."""
        pending = [(report, parts)]

        def call(done: Future[Delivered]) -> None:
            # A future keeps its callbacks, and must not keep the payload.
            report, parts = pending.pop()
            error: Any = done.exception()
            record = done.result() if error is None else Delivered(error.topic, error.partition, _error=error)
            try:
                logged(report, error, dataclasses.replace(record, **parts))
            except BaseException as raised:  # noqa: BLE001 - the next `poll`, `flush` or `close` raises it
                self._raised = self._raised or raised

        return call

    def raise_callback_error(self) -> None:
        error, self._raised = self._raised, None
        if error is not None:
            raise error

    def note_send(self) -> None:
        if self._watched and self._is_in_callback():
            self.sends_in_callbacks += 1

    def attend_to(self, token: int) -> None:
        """Makes sure that a future will complete, even if the caller is the one that would do that."""
        if self._is_in_callback() or sys.is_finalizing():
            if (outcome := self._outcomes.pop(token, None)) is not None:
                self._complete(token, lambda: run(outcome))
        else:
            self._wake(token)

    def wait(self, deadline: float) -> int:
        """Waits for the callbacks of the futures that are watched now. Returns how many are left."""
        if self._is_in_callback():
            return 0
        if sys.is_finalizing():
            # Python has stopped the thread, so this one takes its place.
            self._thread = threading.current_thread()
            for token in list(self._watched):
                self.attend_to(token)
            self._thread = None
            return 0
        tokens = list(self._watched)
        while (tokens := [token for token in tokens if token in self._watched]) and time.monotonic() < deadline:
            self._wake(tokens[0])
            time.sleep(0.001)
        return len(tokens)

    def _is_in_callback(self) -> bool:
        return threading.current_thread() is self._thread

    def _wake(self, token: int) -> None:
        if (notifier := self._notifier) is not None:
            notifier.notify(token)
        if not self._serving.locked() and time.monotonic() > self._starts_by and not sys.is_finalizing():
            self._starts_by = time.monotonic() + _IDLE_SECONDS
            # A signal's exception inside `Thread.start` corrupts that, and only the main thread gets one.
            thread = threading.Thread(target=self._run, name="kafka-claim-check-delivery", daemon=True)
            _thread.start_new_thread(thread.start, ())

    def _run(self) -> None:
        self._starts_by = 0.0
        # The second look catches a future that came while the thread was leaving.
        while self._watched and self._serving.acquire(blocking=False):
            try:
                self._thread, self._notifier = threading.current_thread(), _native.Notifier()
                self._serve(self._notifier)
            finally:
                self._thread = self._notifier = None
                self._serving.release()

    def _serve(self, notifier: _native.Notifier) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(notifier, selectors.EVENT_READ)
            tokens = list(self._watched)
            while tokens or self._watched:
                for token in tokens:
                    if token in self._outcomes and self._outcomes[token].poll(notifier, token):
                        self._complete(token, self._outcomes.pop(token).result)
                tokens = notifier.take() if selector.select(_IDLE_SECONDS) else list(self._watched)

    def _complete(self, token: int, outcome: Callable[[], Any]) -> None:
        try:
            self._watched[token]._complete(outcome)
        except BaseException as error:  # noqa: BLE001 - such as SystemExit, which a future does not catch
            LOG.exception("A delivery's callback has raised an exception")
            self._raised = self._raised or error
        finally:
            del self._watched[token]
