"""Every operation in plain torch: the oracle of the other back ends, and their fallback."""
