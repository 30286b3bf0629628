"""The blocks of one running request, from its prefix hit until it finishes or is preempted."""

import sys
from collections import deque
from collections.abc import Sequence

import numpy as np

from kvdash_inference.cache.block_pool import CacheEntry
from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.prefix_cache import Preemption, PrefixCache, PrefixHit
from kvdash_inference.cache.specs import CacheSpec
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.engines.kvdash.layout import NULL_BLOCK


class BlockTable:
    """`block_ids[group, position // block_size]` is a position's block. A last row has the state's.

    Windows and state are too large to keep for every prefix. They are kept at the `checkpoints`
    (counted in blocks), where a later request is likely to branch off, and at the latest block
    edge, where the next turn of a chat goes on. With no checkpoints, prefix caching is off and
    nothing outlives the request.
    """

    def __init__(self, cache: PrefixCache, hit: PrefixHit, final_length: int, checkpoints: frozenset[int]) -> None:
        self.checkpoints = checkpoints
        self._cache, self._tiers, self._device = cache, cache.tiers, cache.tiers.device
        self._block_size = cache.block_size
        self._groups = sum(spec.width for spec in cache.specs)
        self._windows = [spec for spec in cache.specs if spec.kind == "window"]
        self._cached_columns = self._snapshotted = hit.tokens // cache.block_size
        self._latest: dict[CacheSpec, CacheEntry] = {}
        state_blocks = cache.state_spec.width if cache.state_spec else 0
        columns = max(ceil_div(final_length, cache.block_size), state_blocks)
        shape = (self._groups + bool(state_blocks), columns)
        self.block_ids = np.full(shape, NULL_BLOCK, np.int32)
        self._state_blocks = state_blocks
        self._set_columns(ceil_div(hit.tokens, cache.block_size))
        self._entries: dict[CacheSpec, deque[CacheEntry]] = {spec: deque() for spec in cache.specs}
        self._state: CacheEntry | None = None
        self._state_before_drafts: CacheEntry | None = None
        self._take_hit(hit)
        self.advances_at = self._next_advance(hit.tokens)
        """`advance` has nothing to do until this many tokens are computed."""

    @property
    def held_blocks(self) -> int:
        attention = sum(spec.width * len(entries) for spec, entries in self._entries.items())
        return attention + (self._state.spec.width if self._state else 0)

    def max_length(self) -> int:
        """The length up to which the request could be computed with every available block."""
        if not self._groups:
            return sys.maxsize
        return (self._columns + self._device.available_blocks // self._groups) * self._block_size

    def grow(self, stop: int) -> bool:
        """Hold blocks for the positions before `stop`, or return False if there are too few."""
        if stop <= self.held_tokens:
            return True
        if stop > self.max_length():
            return False
        added = ceil_div(stop, self._block_size) - self._columns
        self._set_columns(self._columns + added)
        for spec in self._entries:
            self._append(spec, [self._tiers.allocate(spec) for _ in range(added)])
        return True

    def hold_drafts(self, length: int, stop: int) -> int:
        """Make room for drafts from `length` towards `stop`, and say how far that goes.

        State cannot be wound back, so it is copied first. Its drafts end with their block, so that
        a step starts at every edge and can take a snapshot there.
        """
        if not self._state:
            self.grow(stop := min(stop, self.max_length()))
        elif self._device.available_blocks < self._state.spec.width:
            return length
        elif (stop := min(stop, self.held_tokens)) > length:
            self._state_before_drafts = self._tiers.copy(self._state)
        return stop

    def release_drafts(self, length: int, has_rejected: bool) -> bool:
        """Give back what lies past `length`. True if the state is again that before the step."""
        while self._columns > ceil_div(length, self._block_size):
            self._set_columns(self._columns - 1)
            for spec, entries in self._entries.items():
                self._device.release(entries.pop())
                self.block_ids[spec.rows, self._columns] = NULL_BLOCK
        spare, self._state_before_drafts = self._state_before_drafts, None
        if not (spare and self._state):
            return False
        if has_rejected:
            spare, self._state = self._state, spare
            self.block_ids[-1, : self._state_blocks] = self._state.blocks
        self._device.release(spare)
        return has_rejected

    def advance(self, keys: Sequence[Key], computed: int) -> None:
        """Cache the blocks that are now full, and release those behind a window."""
        if self.checkpoints and computed >= (self._cached_columns + 1) * self._block_size:
            self._cache_full_blocks(keys, computed // self._block_size)
        for spec in self._windows:
            self._slide(spec, computed)
        self.advances_at = self._next_advance(computed)

    def snapshot(self, keys: Sequence[Key], computed: int, decoding: bool) -> None:
        """Cache the state before a step that starts at a block's edge, if there is room."""
        blocks = computed // self._block_size
        if blocks <= self._snapshotted or not (self._state and self.checkpoints):
            return
        self._snapshotted = blocks
        spec, key = self._state.spec, keys[blocks - 1]
        if self._tiers.find(spec, key):
            return
        is_latest = decoding and blocks not in self.checkpoints
        wanted = is_latest or blocks in self.checkpoints
        if is_latest:
            self._retire_latest(spec)
        if spec.width <= (self._device.available_blocks if wanted else self._device.free_blocks):
            entry = self._tiers.copy(self._state)
            self._device.cache(entry, key)
            self._tiers.release_after_step(entry, expected_hits=wanted)
            if is_latest:
                self._latest[spec] = entry
        elif blocks in self.checkpoints:
            self._tiers.store_before_writing(self._state, key)

    def preempt(self, keys: Sequence[Key], computed: int) -> Preemption:
        """Release everything into the cache, so that the request can resume where it stopped."""
        preemption = Preemption(computed)
        self._cache_full_blocks(keys, computed // self._block_size)
        if computed % self._block_size:
            for entries in self._entries.values():
                self._device.cache(entries[-1], preemption)
        if self._state and computed:
            self._device.cache(self._state, preemption)
        for entry in self._in_eviction_order():
            self._device.release(entry)
        return preemption

    def close(self) -> None:
        if self._state_before_drafts:
            self._device.release(self._state_before_drafts)
        for entry in self._in_eviction_order():
            self._release(entry, expected_hits=1)

    def _set_columns(self, columns: int) -> None:
        self._columns, self.held_tokens = columns, columns * self._block_size
        self.held_ids = self.block_ids[:, : max(columns, self._state_blocks)]

    def _next_advance(self, computed: int) -> int:
        size = self._block_size
        slides = (spec.next_slide(computed, size) for spec in self._windows)
        return min([(computed // size + 1) * size, *slides])

    def _take_hit(self, hit: PrefixHit) -> None:
        found = [entry for entries in hit.entries for entry in entries]
        fetched = iter(self._tiers.fetch([*found, hit.state] if hit.state else found))
        for spec, entries in zip(self._entries, hit.entries, strict=True):
            self._append(spec, [next(fetched) for _ in entries])
            if hit.tokens % self._block_size:
                self._device.uncache(self._entries[spec][-1])
        if state_spec := self._cache.state_spec:
            self._state = self._writable(next(fetched)) if hit.state else self._tiers.allocate(state_spec)
            self.block_ids[-1, : state_spec.width] = self._state.blocks

    def _writable(self, state: CacheEntry) -> CacheEntry:
        """A copy of a snapshot if there is room for one, else the snapshot itself."""
        if state.key is not None and not isinstance(state.key, Preemption):
            if self._device.available_blocks >= state.spec.width:
                self._tiers.release_after_step(state)
                return self._tiers.copy(state)
            self._tiers.store_before_writing(state, state.key)
        self._device.uncache(state)
        return state

    def _append(self, spec: CacheSpec, entries: list[CacheEntry]) -> None:
        """Fill the spec's last columns."""
        self._entries[spec] += entries
        columns = slice(self._columns - len(entries), self._columns)
        by_row = zip(*(entry.blocks for entry in entries), strict=True)
        for row, blocks in zip(spec.rows, by_row, strict=False):
            self.block_ids[row, columns] = blocks

    def _cache_full_blocks(self, keys: Sequence[Key], blocks: int) -> None:
        for spec, entries in self._entries.items():
            index = self._device.index[spec]
            for column in range(max(self._cached_columns, self._columns - len(entries)), blocks):
                place = column - self._columns
                if duplicate := index.get(keys[column]):
                    # Another request computed the same block meanwhile, and one copy serves both.
                    self._device.acquire(duplicate)
                    self._device.release(entries[place])
                    entries[place] = duplicate
                    self.block_ids[spec.rows, column] = duplicate.blocks
                else:
                    self._device.cache(entries[place], keys[column])
        self._cached_columns = blocks

    def _slide(self, spec: CacheSpec, computed: int) -> None:
        entries = self._entries[spec]
        needed = self._cache.first_needed_block(spec, computed)
        for column in range(self._columns - len(entries), needed):
            entry = entries.popleft()
            self.block_ids[spec.rows, column] = NULL_BLOCK
            wanted = any(self._read_from(spec, column, each) for each in self.checkpoints)
            if not wanted and column == needed - 1:
                self._retire_latest(spec)
                self._latest[spec], wanted = entry, True
            self._release(entry, expected_hits=wanted)

    def _read_from(self, spec: CacheSpec, column: int, checkpoint: int) -> bool:
        return self._cache.first_needed_block(spec, checkpoint * self._block_size) <= column < checkpoint

    def _retire_latest(self, spec: CacheSpec) -> None:
        if entry := self._latest.pop(spec, None):
            self._device.expect_fewer_hits(entry)

    def _release(self, entry: CacheEntry, expected_hits: int) -> None:
        if not self.checkpoints:
            self._device.uncache(entry)
        self._device.release(entry, expected_hits)

    def _in_eviction_order(self) -> list[CacheEntry]:
        """Deepest first: a block is of no use without those before it."""
        specs = sorted(self._entries, key=lambda spec: spec.kind == "full")
        attention = [entry for spec in specs for entry in reversed(self._entries[spec])]
        return [self._state, *attention] if self._state else attention
