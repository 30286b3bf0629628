"""The longest prefix of a request that the two tiers hold for every kind of layer."""

from collections.abc import Sequence
from dataclasses import dataclass

from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.lanes import Lane, attention_lanes, state_lane
from kvdash_inference.cache.pool import Entry
from kvdash_inference.cache.tiers import Tiers
from kvdash_inference.engines.kvdash.layout import PoolLayout


@dataclass(frozen=True, eq=False)
class Pause:
    """Where a preempted request stopped. It is also the key of its state and of its unfinished block."""

    tokens: int


@dataclass(frozen=True)
class Hit:
    tokens: int
    entries: list[list[Entry]]
    """For each attention lane, the entries that the next token reads."""
    state: Entry | None
    shared_blocks: int
    """How far full attention matched. Past `tokens`, it marks a fork at which a window or a state was missing."""


class PrefixIndex:
    def __init__(self, layout: PoolLayout, tiers: Tiers) -> None:
        self.block_size = layout.block_size
        self.lanes = attention_lanes(layout)
        self.state_lane = state_lane(layout)
        self.tiers = tiers

    def first_needed_block(self, lane: Lane, position: int) -> int:
        return lane.group.first_needed_token(position) // self.block_size

    def longest_hit(self, keys: Sequence[Key]) -> Hit:
        """Full attention needs every block up to the hit, a window its last few, and state a snapshot right there."""
        full = next((lane for lane in self.lanes if lane.kind == "full"), None)
        blocks = shared_blocks = self._leading_run(full, keys) if full else len(keys)
        while blocks and (bound := self._bound(keys, blocks)) < blocks:
            blocks = bound
        hit = blocks and self._gather(keys[:blocks], blocks * self.block_size, keys[blocks - 1], shared_blocks)
        return hit or Hit(0, [[] for _ in self.lanes], None, shared_blocks)

    def resume(self, keys: Sequence[Key], pause: Pause) -> Hit | None:
        """All that a request held when it was preempted, unless some of it has been lost."""
        blocks, rest = divmod(pause.tokens, self.block_size)
        return self._gather([*keys[:blocks], *[pause] * bool(rest)], pause.tokens, pause, blocks)

    def host_tokens(self, hit: Hit) -> int:
        """The part of a hit that is owed to the host tier."""
        on_host = self.tiers.on_host
        if hit.state and on_host(hit.state):
            return hit.tokens
        blocks = 0
        for lane, entries in zip(self.lanes, hit.entries, strict=True):
            hosted = sum(map(on_host, entries))
            if hosted and lane.kind == "window":
                return hit.tokens
            blocks += hosted
        return min(hit.tokens, blocks * self.block_size)

    def _leading_run(self, lane: Lane, keys: Sequence[Key]) -> int:
        return next((index for index, key in enumerate(keys) if not self.tiers.find(lane, key)), len(keys))

    def _bound(self, keys: Sequence[Key], blocks: int) -> int:
        """`blocks` if windows and state allow a hit of that length, else the next shorter length that they might."""
        if self.state_lane and not self.tiers.find(self.state_lane, keys[blocks - 1]):
            return blocks - 1
        for lane in self.lanes:
            if lane.kind == "window":
                for index in range(self.first_needed_block(lane, blocks * self.block_size), blocks):
                    if not self.tiers.find(lane, keys[index]):
                        return index
        return blocks

    def _gather(self, keys: Sequence[Key], tokens: int, state_key: Key, shared_blocks: int) -> Hit | None:
        state = self.tiers.find(self.state_lane, state_key) if self.state_lane else None
        if self.state_lane and not state:
            return None
        entries = []
        for lane in self.lanes:
            needed = keys[self.first_needed_block(lane, tokens) :]
            entries.append([entry for key in needed if (entry := self.tiers.find(lane, key))])
            if len(entries[-1]) < len(needed):
                return None
        return Hit(tokens, entries, state, shared_blocks)
