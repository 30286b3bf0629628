"""Endpoints; one module a feature."""
