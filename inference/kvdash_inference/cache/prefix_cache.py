"""The longest prefix of a request that the two tiers hold for every kind of layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from kvdash_inference.cache.block_pool import CacheEntry
from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.specs import CacheSpec, attention_specs, state_spec
from kvdash_inference.cache.tiers import Tiers
from kvdash_inference.engines.kvdash.layout import PoolLayout


@dataclass(frozen=True, eq=False)
class Preemption:
    """Where a preempted request stopped, and the key of its state and its unfinished block."""

    tokens: int


@dataclass(frozen=True)
class PrefixHit:
    tokens: int
    entries: list[list[CacheEntry]]
    """For each attention spec, the entries that the next token reads."""
    state: CacheEntry | None
    shared_blocks: int
    """How far full attention matched: past `tokens` if a window or a state was missing."""


class PrefixCache:
    def __init__(self, layout: PoolLayout, tiers: Tiers) -> None:
        self.block_size = layout.block_size
        self.specs = attention_specs(layout)
        self.state_spec = state_spec(layout)
        self.tiers = tiers

    def first_needed_block(self, spec: CacheSpec, position: int) -> int:
        return spec.group.first_needed_token(position) // self.block_size

    def longest_hit(self, keys: Sequence[Key]) -> PrefixHit:
        """Full attention needs every block, a window its last few, and state a snapshot there."""
        full = next((spec for spec in self.specs if spec.kind == "full"), None)
        blocks = shared_blocks = self._leading_run(full, keys) if full else len(keys)
        while blocks and (bound := self._bound(keys, blocks)) < blocks:
            blocks = bound
        tokens = blocks * self.block_size
        hit = blocks and self._gather(keys[:blocks], tokens, keys[blocks - 1], shared_blocks)
        return hit or PrefixHit(0, [[] for _ in self.specs], None, shared_blocks)

    def resume(self, keys: Sequence[Key], preemption: Preemption) -> PrefixHit | None:
        """All that a request held when it was preempted, unless some of it has been lost."""
        blocks, rest = divmod(preemption.tokens, self.block_size)
        needed = [*keys[:blocks], preemption] if rest else keys[:blocks]
        return self._gather(needed, preemption.tokens, preemption, blocks)

    def host_tokens(self, hit: PrefixHit) -> int:
        """The part of a hit that is owed to the host tier."""
        on_host = self.tiers.on_host
        if hit.state and on_host(hit.state):
            return hit.tokens
        blocks = 0
        for spec, entries in zip(self.specs, hit.entries, strict=True):
            hosted = sum(map(on_host, entries))
            if hosted and spec.kind == "window":
                return hit.tokens
            blocks += hosted
        return min(hit.tokens, blocks * self.block_size)

    def forget(self, keys: Sequence[Key]) -> None:
        specs = [*self.specs, self.state_spec] if self.state_spec else self.specs
        for pool, spec, key in product((self.tiers.device, self.tiers.host), specs, keys):
            if entry := pool.index[spec].get(key):
                pool.acquire(entry)
                pool.uncache(entry)
                pool.release(entry)

    def _leading_run(self, spec: CacheSpec, keys: Sequence[Key]) -> int:
        return next((i for i, key in enumerate(keys) if not self.tiers.find(spec, key)), len(keys))

    def _bound(self, keys: Sequence[Key], blocks: int) -> int:
        """`blocks` if windows and state allow such a hit, else the next length worth trying."""
        if self.state_spec and not self.tiers.find(self.state_spec, keys[blocks - 1]):
            return blocks - 1
        for spec in self.specs:
            if spec.kind == "window":
                for index in range(self.first_needed_block(spec, blocks * self.block_size), blocks):
                    if not self.tiers.find(spec, keys[index]):
                        return index
        return blocks

    def _gather(self, keys: Sequence[Key], tokens: int, state_key: Key, shared_blocks: int) -> PrefixHit | None:
        state = self.tiers.find(self.state_spec, state_key) if self.state_spec else None
        if self.state_spec and not state:
            return None
        entries = []
        for spec in self.specs:
            needed = keys[self.first_needed_block(spec, tokens) :]
            entries.append([entry for key in needed if (entry := self.tiers.find(spec, key))])
            if len(entries[-1]) < len(needed):
                return None
        return PrefixHit(tokens, entries, state, shared_blocks)
