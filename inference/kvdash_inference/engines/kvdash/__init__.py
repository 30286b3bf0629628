"""How our own engine sizes its pool. The runtime allocates and admits with these same functions."""
