"""What a version of vLLM would do with a model on a card: its defaults, blocks and overheads."""
