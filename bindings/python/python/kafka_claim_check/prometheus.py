"""A collector for prometheus_client, which you install yourself."""

from collections.abc import Iterable

from prometheus_client import Metric, parser, registry

from . import _native

__all__ = ["Collector"]


class Collector(registry.Collector):
    """Reports this process's metrics: `prometheus_client.REGISTRY.register(Collector())`."""

    def collect(self) -> Iterable[Metric]:
        return parser.text_string_to_metric_families(_native.render_metrics())
