"""The one place that changes planning's state; one module a feature."""
