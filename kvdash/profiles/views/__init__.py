"""Pages for hardware and model profiles."""
