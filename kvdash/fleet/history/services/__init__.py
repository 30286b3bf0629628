"""The one place that changes history."""
