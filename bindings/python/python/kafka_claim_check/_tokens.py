"""Keeps a client supplied with tokens from `oauth_cb`, whether or not it is polled."""

from __future__ import annotations

import threading
import time
import weakref
from typing import TYPE_CHECKING

from ._background import LOG

if TYPE_CHECKING:
    from ._client import Client

# As librdkafka does it.
_RENEW_AT = 0.8
_RETRY_SECONDS = 10


def supply(client: Client) -> None:
    """Sets the first token before it returns. A thread renews it until the client is closed or collected."""
    ended = client._ended
    weakref.finalize(client, ended.set).atexit = False
    arguments = (weakref.ref(client), ended, _renew(client))
    threading.Thread(target=_keep_renewing, args=arguments, name="kafka-claim-check-token", daemon=True).start()


def _renew(client: Client) -> float:
    """Returns the seconds until the next renewal."""
    token = client._callbacks.token()
    client._native.set_token(token)
    return min((token[1] - time.time()) * _RENEW_AT, threading.TIMEOUT_MAX)


def _keep_renewing(owner: weakref.ref[Client], ended: threading.Event, pause: float) -> None:
    while not ended.wait(pause) and (client := owner()) is not None:
        try:
            pause = _renew(client)
        except BaseException:  # noqa: BLE001 - the old token may still last until the next attempt
            pause = min(pause, _RETRY_SECONDS)
            if not ended.is_set():
                LOG.exception("Cannot renew the token of oauth_cb")
        del client
