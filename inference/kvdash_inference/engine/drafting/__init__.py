"""Speculative decoding by prompt lookup: what to draft, and when it pays."""
