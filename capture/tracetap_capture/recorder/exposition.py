"""The text of /metrics, of which the proxy and the recorder each write a part."""

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.openmetrics import exposition as open_metrics

# Only OpenMetrics has exemplars. Prometheus asks for it by default.
OPEN_METRICS_TYPE = "application/openmetrics-text"
OPEN_METRICS_END = b"# EOF\n"


def metrics_part(registry: CollectorRegistry, is_open_metrics: bool) -> bytes:
    if not is_open_metrics:
        return generate_latest(registry)
    text: bytes = open_metrics.generate_latest(registry)  # type: ignore[no-untyped-call]
    return text.removesuffix(OPEN_METRICS_END)
