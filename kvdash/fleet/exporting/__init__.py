"""The fleet in Prometheus's format, at /metrics."""
