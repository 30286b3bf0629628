"""Servers that others run, read through what they expose."""
