"""Tool calls: how a model writes them, how it is held to that, and how they are read back."""
