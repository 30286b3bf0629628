"""Endpoints for hardware and model profiles."""
