"""Where a new record goes: segments, S3, Prometheus, OTLP and the live tail."""
