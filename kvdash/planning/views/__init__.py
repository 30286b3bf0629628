"""Pages; one module a feature."""
