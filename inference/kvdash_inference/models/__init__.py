"""One short file a family, built from shared layers."""
