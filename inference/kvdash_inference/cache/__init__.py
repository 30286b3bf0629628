"""The block pool, the prefix cache and the host tier: book-keeping, with no tensors."""
