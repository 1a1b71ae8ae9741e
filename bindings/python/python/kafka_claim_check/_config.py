"""Converts a client's properties for librdkafka, and takes out those that are Python objects."""

from __future__ import annotations

import enum
import numbers
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

Config: TypeAlias = Mapping[str, Any]

_HOOKS = ("stats_cb", "error_cb", "oauth_cb", "on_commit", "logger")


def split(config: Config) -> tuple[dict[str, str], dict[str, Any]]:
    """Returns librdkafka's properties, and the hooks."""
    hooks = {name: config[name] for name in _HOOKS if config.get(name) is not None}
    for name, hook in hooks.items():
        if not callable(getattr(hook, "log", None) if name == "logger" else hook):
            raise TypeError(f"the setting {name!r} must be {'a logger' if name == 'logger' else 'callable'}")
    properties = to_properties({name: value for name, value in config.items() if name not in _HOOKS})
    # The wheel's OpenSSL knows only a folder of its own. `probe` finds the system's.
    if not any(name.startswith(("ssl.ca.", "SSL_CERT_")) for name in (*properties, *os.environ)):
        properties["ssl.ca.location"] = "probe"
    if "oauth_cb" in hooks:
        # The client's requests for a token then go to a queue that nobody serves, and `_tokens` supplies them.
        properties["enable_sasl_queue"] = "true"
    return properties, hooks


def to_properties(config: Config) -> dict[str, str]:
    return {name: _text(name, value) for name, value in config.items() if value is not None}


def _text(name: str, value: object) -> str:
    """No error shows the value, which may be a secret."""
    match value:
        case enum.Enum():
            return _text(name, value.value)
        case os.PathLike():
            return os.fsdecode(value)
        case bool():
            return str(value).lower()
        case str():
            return value
        case bytes() | bytearray():
            try:
                return value.decode()
            except UnicodeDecodeError:
                raise ValueError(f"the setting {name!r} is not UTF-8") from None
        case numbers.Real():
            return str(int(float(value)) if float(value).is_integer() and not isinstance(value, int) else value)
    raise TypeError(f"the setting {name!r} takes text, a number or a boolean, and not a {type(value).__name__}")
