"""Searches over hardware: the set-ups that serve a demand, and how far each one reaches."""
