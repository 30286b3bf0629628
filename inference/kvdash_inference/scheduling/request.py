"""One request, and how far it has come."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from kvdash_inference.cache.keys import Key, chain_keys, root_key
from kvdash_inference.cache.prefix_cache import Preemption


class Work(NamedTuple):
    """All that a scheduler has had computed up to some moment."""

    steps: int = 0
    tokens: int = 0


class Request:
    """Requests share cached prefixes only if their salts are equal."""

    def __init__(self, prompt: Sequence[int], max_tokens: int, salt: bytes = b"") -> None:
        self.prompt = prompt
        """Not copied, because the choices of one prompt share it."""
        self.output_tokens: list[int] = []
        """The last is negative while it is pending: sampled on the device, and not yet read."""
        self.prompt_length = self.length = len(prompt)
        self.max_tokens = max_tokens
        self.salt = salt
        self.computed = 0
        self.cached_tokens = 0
        self.host_cached_tokens = 0
        self.preemptions = 0
        self.preempted_at: Preemption | None = None
        self.finished = False
        self.entered_at = self.left_at = Work()
        self._last_key = root_key(salt)
        self._keys: list[Key] = []

    @property
    def final_length(self) -> int:
        return self.prompt_length + self.max_tokens

    @property
    def is_pending(self) -> bool:
        return bool(self.output_tokens) and self.output_tokens[-1] < 0

    @property
    def tokens(self) -> list[int]:
        """Those that are known."""
        return self.tokens_between(0, self.length - self.is_pending)

    def tokens_between(self, start: int, stop: int) -> list[int]:
        first, last = start - self.prompt_length, stop - self.prompt_length
        if first >= 0:
            return self.output_tokens[first:last]
        return [*self.prompt[start:stop], *self.output_tokens[: max(0, last)]]

    def isolate(self) -> None:
        """Share no prefix. After a preemption the request still finds its own blocks."""
        self._last_key = root_key(secrets.token_bytes())

    def block_keys(self, block_size: int) -> Sequence[Key]:
        """A key for each whole block of known tokens."""
        keys = self._keys
        if (blocks := (self.length - self.is_pending) // block_size) > len(keys):
            keys += self._next_keys(len(keys), blocks, block_size)
        return keys

    def _next_keys(self, first: int, stop: int, block_size: int) -> Sequence[Key]:
        tokens = self.tokens_between(first * block_size, stop * block_size)
        keys = chain_keys(self._last_key, tokens, block_size)
        self._last_key = keys[-1]
        return keys
