"""Speed targets. Each module prints its figures beside them."""
