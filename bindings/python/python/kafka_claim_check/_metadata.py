"""The result of `list_topics`, with confluent-kafka's names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ._errors import KafkaError


@dataclass(frozen=True)
class BrokerMetadata:
    id: int
    host: str
    port: int


@dataclass(frozen=True)
class PartitionMetadata:
    id: int
    leader: int
    replicas: list[int]
    isrs: list[int]


@dataclass(frozen=True)
class TopicMetadata:
    topic: str
    error: KafkaError | None
    partitions: dict[int, PartitionMetadata]


@dataclass(frozen=True)
class ClusterMetadata:
    brokers: dict[int, BrokerMetadata]
    topics: dict[str, TopicMetadata]


def to_metadata(brokers: dict[int, Any], topics: dict[str, Any]) -> ClusterMetadata:
    def topic(name: str, error: str | None, partitions: dict[int, Any]) -> TopicMetadata:
        found = {number: PartitionMetadata(number, *replicas) for number, replicas in partitions.items()}
        return TopicMetadata(name, KafkaError(error) if error else None, found)

    return ClusterMetadata(
        {number: BrokerMetadata(number, *address) for number, address in brokers.items()},
        {name: topic(name, *found) for name, found in topics.items()},
    )
