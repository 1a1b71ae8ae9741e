"""What producers and consumers share."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from . import _awaiting, _tokens
from ._blocking import run
from ._callbacks import Callbacks
from ._config import Config, split
from ._metadata import ClusterMetadata, to_metadata


class Client:
    def __init__(self, config: Config, create: Callable[[dict[str, str], Callbacks], Any]) -> None:
        properties, self._hooks = split(config)
        self._callbacks = Callbacks(self, properties)
        self._ended = threading.Event()
        self._native: Any = create(properties, self._callbacks)
        if "oauth_cb" in self._hooks:
            _tokens.supply(self)

    def set_sasl_credentials(self, username: str, password: str) -> None:
        """Sets the credentials for PLAIN or SCRAM that later connections use."""
        self._native.set_sasl_credentials(username, password)


class BlockingClient(Client):
    def list_topics(self, topic: str | None = None, timeout: float | None = None) -> ClusterMetadata:
        """Returns the brokers, and one topic or all."""
        return to_metadata(*run(self._native.list_topics(topic, timeout)))

    def cluster_id(self, timeout: float | None = None) -> str:
        """Returns the cluster's id."""
        return str(run(self._native.cluster_id(timeout)))


class AsyncClient(Client):
    async def list_topics(self, topic: str | None = None, timeout: float | None = None) -> ClusterMetadata:
        """Returns the brokers, and one topic or all."""
        return to_metadata(*await _awaiting.run(self._native.list_topics(topic, timeout)))

    async def cluster_id(self, timeout: float | None = None) -> str:
        """Returns the cluster's id."""
        return str(await _awaiting.run(self._native.cluster_id(timeout)))
