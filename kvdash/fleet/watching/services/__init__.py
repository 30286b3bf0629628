"""The one place that changes watched servers."""
