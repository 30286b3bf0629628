"""Asks the releases of other engines what they take, with no GPU and without installing them."""
