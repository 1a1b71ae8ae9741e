"""One thread for each process, which completes deliveries and passes the native log on to `logging`."""

from __future__ import annotations

import itertools
import logging
import os
import selectors
import threading
from collections.abc import Callable

from . import _native

LOG = logging.getLogger("kafka_claim_check")

_LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}
_LOG_TOKEN = 0


class Background:
    _current: Background | None = None
    _starting = threading.Lock()

    def __init__(self) -> None:
        self._notifier = _native.Notifier()
        self._tokens = itertools.count(_LOG_TOKEN + 1)
        self._watched: dict[int, tuple[_native.Operation, Callable[[], None]]] = {}
        _native.send_log_to(self._notifier, _LOG_TOKEN)
        self.thread = threading.Thread(target=self._serve, name="kafka-claim-check", daemon=True)
        self.thread.start()

    @classmethod
    def get(cls) -> Background:
        with cls._starting:
            cls._current = cls._current or Background()
            return cls._current

    @classmethod
    def forget(cls) -> None:
        _native.forget_process()
        cls._current, cls._starting = None, threading.Lock()

    def watch(self, operation: _native.Operation, on_done: Callable[[], None]) -> None:
        token = next(self._tokens)
        self._watched[token] = (operation, on_done)
        self._notifier.notify(token)

    def _serve(self) -> None:
        selector = selectors.DefaultSelector()
        selector.register(self._notifier, selectors.EVENT_READ)
        while True:
            selector.select()
            for token in self._notifier.take():
                if token == _LOG_TOKEN:
                    _forward_log()
                elif token in self._watched and self._watched[token][0].poll(self._notifier, token):
                    self._watched.pop(token)[1]()


def _forward_log() -> None:
    for line in _native.take_log().splitlines():
        level, _, text = line.strip().partition(" ")
        LOG.log(_LEVELS.get(level, logging.DEBUG), "%s", text)


os.register_at_fork(after_in_child=Background.forget)
