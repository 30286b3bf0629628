"""Request traces through the real cache and scheduler."""
