"""Command lines of any engine: found in whatever wraps them, read as flags, and written back."""
