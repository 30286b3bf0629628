"""The one place that changes sources and the servers that they find."""
