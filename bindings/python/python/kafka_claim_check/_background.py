"""What a process has once: the native runtime, and the thread that passes the native log on to `logging`.

Who owns what:

- The process owns these two. A forked child forgets both, and makes its own.
- A client owns its callbacks, the thread that runs its delivery callbacks, the one that renews its token, and every
  lock that they use. None of it outlives the client's work, and a child never touches it.
- A producer's native ledger owns each accepted record until its outcome is known, and its failure until it is seen.
- A thread owns the message that its last `poll` returned.
- A call owns its operation. Ending the call cancels that, and a blocking attempt ends within seconds.
"""

from __future__ import annotations

import atexit
import logging
import multiprocessing.util
import os
import selectors
import threading

from . import _native

LOG = logging.getLogger("kafka_claim_check")

_LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}


class Background:
    _current: Background | None = None
    _starting = threading.Lock()

    def __init__(self) -> None:
        self._notifier = _native.Notifier()
        self._forwarding = threading.RLock()
        _native.send_log_to(self._notifier, 0)
        threading.Thread(target=self._serve, name="kafka-claim-check-log", daemon=True).start()
        # A child of multiprocessing ends without running what `atexit` has.
        if multiprocessing.parent_process() is not None:
            multiprocessing.util.Finalize(None, Background.at_exit, exitpriority=0)

    @classmethod
    def get(cls) -> Background:
        if cls._current is not None:
            return cls._current
        with cls._starting:
            cls._current = cls._current or Background()
            return cls._current

    @classmethod
    def forget(cls) -> None:
        _native.forget_process()
        cls._current, cls._starting = None, threading.Lock()

    @classmethod
    def at_exit(cls) -> None:
        if cls._current is not None:
            cls._current.forward_log()
        if count := _native.undelivered_records():
            LOG.error("The program ends with %d records that may not be delivered: close each producer first", count)

    def forward_log(self) -> None:
        """Returns once every line so far has been logged, unless a handler on another thread is stuck."""
        if self._forwarding.acquire(timeout=1):
            try:
                for line in _native.take_log().splitlines():
                    level, _, text = line.strip().partition(" ")
                    LOG.log(_LEVELS.get(level, logging.DEBUG), "%s", text)
            finally:
                self._forwarding.release()

    def _serve(self) -> None:
        selector = selectors.DefaultSelector()
        selector.register(self._notifier, selectors.EVENT_READ)
        while True:
            selector.select()
            self._notifier.take()
            self.forward_log()


os.register_at_fork(after_in_child=Background.forget)
atexit.register(Background.at_exit)
