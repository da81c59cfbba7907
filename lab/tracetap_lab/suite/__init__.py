"""Standard workloads with fixed metrics, for comparing engines and releases."""
