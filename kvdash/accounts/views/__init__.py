"""Pages for signing in, and for managing users and tokens."""
