"""Capacity planning and the paged engine. Nothing here imports Django."""
