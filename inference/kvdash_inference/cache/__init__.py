"""The block pool, the prefix index and the host tier: book-keeping, with no tensors."""
