"""Send payloads of any size through Kafka. `kafka_claim_check.aio` has the asyncio classes."""

from ._consumer import Consumer
from ._errors import (
    AbortedError,
    ClaimCheckError,
    ClosedError,
    CorruptError,
    DeniedError,
    ErasedError,
    ExpiredError,
    InvalidInputError,
    IoError,
    KafkaError,
    MalformedError,
    MissingError,
    OutsideStoreError,
    TooLargeError,
    TooLargeForTopicError,
    UnavailableError,
    UnsupportedError,
)
from ._metadata import ClusterMetadata
from ._metrics import metrics
from ._native import Message, Reference
from ._producer import Producer
from ._store import PayloadStore
from ._types import (
    OFFSET_BEGINNING,
    OFFSET_END,
    OFFSET_INVALID,
    OFFSET_STORED,
    Delivered,
    PartitionHealth,
    TopicPartition,
)

__all__ = [
    "OFFSET_BEGINNING",
    "OFFSET_END",
    "OFFSET_INVALID",
    "OFFSET_STORED",
    "AbortedError",
    "ClaimCheckError",
    "ClosedError",
    "ClusterMetadata",
    "Consumer",
    "CorruptError",
    "Delivered",
    "DeniedError",
    "ErasedError",
    "ExpiredError",
    "InvalidInputError",
    "IoError",
    "KafkaError",
    "MalformedError",
    "Message",
    "MissingError",
    "OutsideStoreError",
    "PartitionHealth",
    "PayloadStore",
    "Producer",
    "Reference",
    "TooLargeError",
    "TooLargeForTopicError",
    "TopicPartition",
    "UnavailableError",
    "UnsupportedError",
    "metrics",
]
