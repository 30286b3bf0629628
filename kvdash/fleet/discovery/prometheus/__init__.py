"""Servers as a Prometheus has scraped them."""
