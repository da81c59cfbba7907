"""What the Prometheus metrics of the proxy and of the recorder share."""

LATENCY_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)


def status_class(status: int | None) -> str:
    """Such as `2xx`, or `none` if the request ended before the reply began."""
    return f"{status // 100}xx" if status else "none"
