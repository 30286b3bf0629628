"""Prefix keys: each block's key is a SHA-256 of its tokens and of everything before them."""

from array import array
from collections.abc import Hashable, Sequence
from hashlib import sha256

Key = Hashable


def root_key(salt: bytes) -> bytes:
    """Where a chain starts. Chains with different salts share no key.

    A root is longer than a block's key, so no choice of salt can pass for a point in another chain.
    """
    return sha256(salt).digest() + b"root"


def chain_keys(parent: bytes, tokens: Sequence[int], block_size: int) -> list[bytes]:
    """The keys of the whole blocks of `tokens`, which follow the block whose key is `parent`."""
    packed = array("I", tokens)
    data, stride = packed.tobytes(), block_size * packed.itemsize
    keys = []
    for end in range(stride, len(data) + 1, stride):
        parent = sha256(parent + data[end - stride : end]).digest()
        keys.append(parent)
    return keys
