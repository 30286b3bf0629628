"""One request, and how far it has come."""

from collections.abc import Sequence

from kvdash_inference.cache.keys import Key, chain_keys, root_key
from kvdash_inference.cache.prefix import Pause


class Request:
    """Requests share cached prefixes only if their salts are equal."""

    def __init__(self, prompt: Sequence[int], max_tokens: int, salt: bytes = b"") -> None:
        self.tokens = list(prompt)
        self.prompt_length = self.length = len(prompt)
        self.max_tokens = max_tokens
        self.salt = salt
        self.computed = 0
        self.cached_tokens = 0
        self.host_cached_tokens = 0
        self.preemptions = 0
        self.pause: Pause | None = None
        self.finished = False
        self._keys: list[bytes] = []

    @property
    def final_length(self) -> int:
        return self.prompt_length + self.max_tokens

    @property
    def output_tokens(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    def block_keys(self, block_size: int) -> Sequence[Key]:
        """A key for each whole block so far."""
        keys = self._keys
        if self.length // block_size > len(keys):
            parent = keys[-1] if keys else root_key(self.salt)
            keys += chain_keys(parent, self.tokens[len(keys) * block_size :], block_size)
        return keys
