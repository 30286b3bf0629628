"""Hardware and model profiles."""
