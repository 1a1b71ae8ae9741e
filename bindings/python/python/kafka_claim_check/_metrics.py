"""The crate's metrics."""

from . import _native


def metrics() -> dict[str, float]:
    """Returns this process's metrics, each by its name and labels as Prometheus writes them.

    One key is `claim_check_records_total{direction="produce",route="inline"}`. A metric appears once it has a value.
    """
    samples = (line.rpartition(" ") for line in _native.render_metrics().splitlines() if line and line[0] != "#")
    return {name: float(value) for name, _, value in samples}
