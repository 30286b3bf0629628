"""The blocks that one running request holds, from its prefix hit until it finishes or is preempted."""

import sys
from collections import deque
from collections.abc import Sequence

import numpy as np

from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.lanes import Lane
from kvdash_inference.cache.pool import Entry
from kvdash_inference.cache.prefix import Hit, Pause, PrefixIndex
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.engines.kvdash.layout import NULL_BLOCK


class Holding:
    """`table[group, position // block_size]` is a position's block, and a last row lists the recurrent state's.

    Windows and state are too large to keep for every prefix. They are kept at the `checkpoints` (counted in blocks),
    where a later request is likely to branch off, and at the latest block edge, where the next turn of a chat goes on.
    With no checkpoints, prefix caching is off and nothing outlives the request.
    """

    def __init__(self, index: PrefixIndex, hit: Hit, final_length: int, checkpoints: frozenset[int]) -> None:
        self.checkpoints = checkpoints
        self._index, self._tiers, self._device = index, index.tiers, index.tiers.device
        self._block_size = index.block_size
        self._groups = sum(lane.width for lane in index.lanes)
        self._windows = [lane for lane in index.lanes if lane.kind == "window"]
        self._published = self._snapshotted = hit.tokens // index.block_size
        self._columns = ceil_div(hit.tokens, index.block_size)
        self._latest: dict[Lane, Entry] = {}
        state_blocks = index.state_lane.width if index.state_lane else 0
        shape = (self._groups + bool(state_blocks), max(ceil_div(final_length, index.block_size), state_blocks))
        self.table = np.full(shape, NULL_BLOCK, np.int32)
        self._entries: dict[Lane, deque[Entry]] = {lane: deque() for lane in index.lanes}
        self._state: Entry | None = None
        self._adopt(hit)
        self.advances_at = self._next_advance(hit.tokens)
        """`advance` has nothing to do until this many tokens are computed."""

    @property
    def held_blocks(self) -> int:
        attention = sum(lane.width * len(entries) for lane, entries in self._entries.items())
        return attention + (self._state.lane.width if self._state else 0)

    def reach(self) -> int:
        """The length up to which the request could be computed with every available block."""
        if not self._groups:
            return sys.maxsize
        return (self._columns + self._device.available_blocks // self._groups) * self._block_size

    def grow(self, stop: int) -> bool:
        """Hold blocks for the positions before `stop`, or return False if there are too few."""
        if stop <= self._columns * self._block_size:
            return True
        if stop > self.reach():
            return False
        added = ceil_div(stop, self._block_size) - self._columns
        self._columns += added
        for lane in self._entries:
            self._append(lane, [self._tiers.allocate(lane) for _ in range(added)])
        return True

    def advance(self, keys: Sequence[Key], computed: int) -> None:
        """Offer the blocks that are now whole to other requests, and let go of those behind a window."""
        if self.checkpoints and computed >= (self._published + 1) * self._block_size:
            self._publish(keys, computed // self._block_size)
        for lane in self._windows:
            self._slide(lane, computed)
        self.advances_at = self._next_advance(computed)

    def snapshot(self, keys: Sequence[Key], computed: int, decoding: bool) -> None:
        """Keep the state as it is before a step that starts at a block edge, if there is room to spare."""
        blocks = computed // self._block_size
        if blocks <= self._snapshotted or not (self._state and self.checkpoints):
            return
        self._snapshotted = blocks
        lane, key = self._state.lane, keys[blocks - 1]
        if self._tiers.find(lane, key):
            return
        is_latest = decoding and blocks not in self.checkpoints
        wanted = is_latest or blocks in self.checkpoints
        if is_latest:
            self._retire_latest(lane)
        if lane.width <= (self._device.available_blocks if wanted else self._device.free_blocks):
            entry = self._tiers.copy(self._state)
            self._device.publish(entry, key)
            self._tiers.release_after_step(entry, votes=wanted)
            if is_latest:
                self._latest[lane] = entry
        elif blocks in self.checkpoints:
            self._tiers.store_before_writing(self._state, key)

    def pause(self, keys: Sequence[Key], computed: int) -> Pause:
        """Release everything into the cache, so that the request can go on from the very token where it stopped."""
        pause = Pause(computed)
        self._publish(keys, computed // self._block_size)
        if computed % self._block_size:
            for entries in self._entries.values():
                self._device.publish(entries[-1], pause)
        if self._state and computed:
            self._device.publish(self._state, pause)
        for entry in self._in_eviction_order():
            self._device.release(entry)
        return pause

    def close(self) -> None:
        for entry in self._in_eviction_order():
            self._release(entry, votes=1)

    def _next_advance(self, computed: int) -> int:
        size = self._block_size
        return min([(computed // size + 1) * size, *(lane.next_slide(computed, size) for lane in self._windows)])

    def _adopt(self, hit: Hit) -> None:
        found = [entry for entries in hit.entries for entry in entries]
        fetched = iter(self._tiers.fetch([*found, hit.state] if hit.state else found))
        for lane, entries in zip(self._entries, hit.entries, strict=True):
            self._append(lane, [next(fetched) for _ in entries])
            if hit.tokens % self._block_size:
                self._device.withdraw(self._entries[lane][-1])
        if lane_of_state := self._index.state_lane:
            self._state = self._own(next(fetched)) if hit.state else self._tiers.allocate(lane_of_state)
            self.table[-1, : lane_of_state.width] = self._state.blocks

    def _own(self, state: Entry) -> Entry:
        """State that the request may write: a copy of a snapshot if there is room for one, else the snapshot itself."""
        if state.key is not None and not isinstance(state.key, Pause):
            if self._device.available_blocks >= state.lane.width:
                self._tiers.release_after_step(state)
                return self._tiers.copy(state)
            self._tiers.store_before_writing(state, state.key)
        self._device.withdraw(state)
        return state

    def _append(self, lane: Lane, entries: list[Entry]) -> None:
        """Fill the lane's last columns."""
        self._entries[lane] += entries
        columns = slice(self._columns - len(entries), self._columns)
        for row, blocks in zip(lane.rows, zip(*(entry.blocks for entry in entries), strict=True), strict=False):
            self.table[row, columns] = blocks

    def _publish(self, keys: Sequence[Key], blocks: int) -> None:
        for lane, entries in self._entries.items():
            index = self._device.index[lane]
            for column in range(max(self._published, self._columns - len(entries)), blocks):
                place = column - self._columns
                if twin := index.get(keys[column]):
                    # Another request computed the same block meanwhile, and one copy serves both.
                    self._device.acquire(twin)
                    self._device.release(entries[place])
                    entries[place] = twin
                    self.table[lane.rows, column] = twin.blocks
                else:
                    self._device.publish(entries[place], keys[column])
        self._published = blocks

    def _slide(self, lane: Lane, computed: int) -> None:
        entries = self._entries[lane]
        needed = self._index.first_needed_block(lane, computed)
        for column in range(self._columns - len(entries), needed):
            entry = entries.popleft()
            self.table[lane.rows, column] = NULL_BLOCK
            wanted = any(self._read_from(lane, column, checkpoint) for checkpoint in self.checkpoints)
            if not wanted and column == needed - 1:
                self._retire_latest(lane)
                self._latest[lane], wanted = entry, True
            self._release(entry, votes=wanted)

    def _read_from(self, lane: Lane, column: int, checkpoint: int) -> bool:
        return self._index.first_needed_block(lane, checkpoint * self._block_size) <= column < checkpoint

    def _retire_latest(self, lane: Lane) -> None:
        if entry := self._latest.pop(lane, None):
            self._device.retract_vote(entry)

    def _release(self, entry: Entry, votes: int) -> None:
        if not self.checkpoints:
            self._device.withdraw(entry)
        self._device.release(entry, votes)

    def _in_eviction_order(self) -> list[Entry]:
        """Deepest first: a block is of no use without those before it."""
        lanes = sorted(self._entries, key=lambda lane: lane.kind == "full")
        attention = [entry for lane in lanes for entry in reversed(self._entries[lane])]
        return [self._state, *attention] if self._state else attention
