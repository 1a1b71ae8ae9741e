"""One exception for each of the Rust crate's error kinds."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._native import Unresolved

_FATAL = -150


class ClaimCheckError(Exception):
    """Any failure of this package. The message names the cause, and holds no secret."""

    topic: builtins.str | None = None
    partition: int | None = None
    offset: int | None = None
    record: Unresolved | None = None
    """The record that blocks its partition, as Kafka carried it. `Consumer.skip` skips it."""
    retriable: bool = False
    """Whether the same call may succeed if it is retried."""
    txn_requires_abort: bool = False
    """Whether the open transaction can only be aborted now."""
    may_have_been_sent: bool = False
    """Whether the broker may have the record, although its send has failed."""
    _code: int | None = None

    def code(self) -> int | None:
        """librdkafka's code, if its error is the cause. confluent-kafka's `KafkaError` has the constants."""
        return self._code

    def fatal(self) -> bool:
        """Whether the Kafka client can no longer be used."""
        return self._code == _FATAL

    def str(self) -> builtins.str:
        return builtins.str(self)

    def __reduce__(self) -> tuple[type[ClaimCheckError], tuple[object, ...], dict[builtins.str, object]]:
        # The native record cannot be pickled.
        return type(self), self.args, {**vars(self), "record": None}


class MissingError(ClaimCheckError):
    """The object does not exist."""


class ExpiredError(ClaimCheckError):
    """Kafka has deleted the record since it was fetched, and its object is gone too. Treat it as handled."""


class ErasedError(ClaimCheckError):
    """The payload has been erased on purpose. Skip the record."""


class DeniedError(ClaimCheckError):
    """The credentials are wrong, or lack a permission."""


class UnavailableError(ClaimCheckError):
    """A server failed or did not answer. Try again."""


class CorruptError(ClaimCheckError):
    """The object is not what its reference describes."""


class TooLargeError(ClaimCheckError):
    """The record exceeds a limit of this process, such as `max_payload_size`."""


class TooLargeForTopicError(ClaimCheckError):
    """The broker refused the record for its size."""


class OutsideStoreError(ClaimCheckError):
    """The reference points outside every configured store."""


class MalformedError(ClaimCheckError):
    """The record is marked as a reference, but its value is not a valid reference."""


class UnsupportedError(ClaimCheckError):
    """The record needs a newer release of this package, or the store lacks a feature."""


class InvalidInputError(ClaimCheckError):
    """A URL, a setting or an argument is wrong."""


class AbortedError(ClaimCheckError):
    """The transaction was aborted, or must be."""


class ClosedError(ClaimCheckError):
    """The client has been closed."""


class IoError(ClaimCheckError):
    """Reading or writing a local file failed."""


class KafkaError(ClaimCheckError):
    """Any other failure of the Kafka client."""


def make(kind: str, message: str, attributes: dict[str, object]) -> ClaimCheckError:
    """The native module calls this."""
    error: ClaimCheckError = globals().get(f"{kind}Error", ClaimCheckError)(message)
    vars(error).update(attributes)
    return error
