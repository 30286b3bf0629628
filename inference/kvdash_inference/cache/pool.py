"""One tier's blocks: each is free, in use, or idle under a key until its room is needed."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.lanes import Lane


@dataclass(eq=False, slots=True)
class Entry:
    """Blocks that are used, cached and evicted together."""

    lane: Lane
    blocks: list[int]
    key: Key | None = None
    users: int = 1
    votes: int = 0
    """Reasons to expect a hit. An idle entry with none is evicted first, and is not worth a copy to the host."""


class BlockPool:
    """Hands out the block ids in `ids`, and evicts the least recently used idle entry when none is free."""

    def __init__(self, ids: range, on_evict: Callable[[Entry], None] | None = None) -> None:
        self.total_blocks = len(ids)
        self.free_blocks = len(ids)
        self.cached_blocks = 0
        self.active_by_kind: Counter[str] = Counter()
        self.idle: OrderedDict[Entry, None] = OrderedDict()
        self.index: defaultdict[Lane, dict[Key, Entry]] = defaultdict(dict)
        self._on_evict = on_evict
        # Returned blocks go out before new ones: a pool costs nothing to create, and untouched memory stays unmapped.
        self._returned: list[int] = []
        self._first_unused = ids.start

    @property
    def available_blocks(self) -> int:
        return self.free_blocks + self.cached_blocks

    def allocate(self, lane: Lane) -> Entry:
        """A new entry with one user. The caller has seen to it that enough blocks are available."""
        width = lane.width
        while self.free_blocks < width:
            self._evict()
        blocks = self._returned[-width:]
        del self._returned[-width:]
        if missing := width - len(blocks):
            blocks += range(self._first_unused, self._first_unused + missing)
            self._first_unused += missing
        self.free_blocks -= width
        self.active_by_kind[lane.kind] += width
        return Entry(lane, blocks)

    def publish(self, entry: Entry, key: Key) -> None:
        entry.key = key
        self.index[entry.lane][key] = entry

    def withdraw(self, entry: Entry) -> None:
        """Take a held entry out of the index, because it is about to be written or is not to be kept."""
        if entry.key is not None:
            del self.index[entry.lane][entry.key]
            entry.key, entry.votes = None, 0

    def acquire(self, entry: Entry) -> None:
        if not entry.users:
            del self.idle[entry]
            self.cached_blocks -= entry.lane.width
            self.active_by_kind[entry.lane.kind] += entry.lane.width
        entry.users += 1

    def release(self, entry: Entry, votes: int = 1) -> None:
        entry.users -= 1
        entry.votes += votes
        if entry.users:
            return
        self.active_by_kind[entry.lane.kind] -= entry.lane.width
        if entry.key is None:
            self._free(entry)
            return
        self.cached_blocks += entry.lane.width
        self.idle[entry] = None
        if not entry.votes:
            self.idle.move_to_end(entry, last=False)

    def retract_vote(self, entry: Entry) -> None:
        if entry.votes:
            entry.votes -= 1
            if not entry.votes and entry in self.idle:
                self.idle.move_to_end(entry, last=False)

    def _evict(self) -> None:
        entry, _ = self.idle.popitem(last=False)
        if self._on_evict and entry.votes:
            self._on_evict(entry)
        self.withdraw(entry)
        self.cached_blocks -= entry.lane.width
        self._free(entry)

    def _free(self, entry: Entry) -> None:
        self._returned += entry.blocks
        self.free_blocks += entry.lane.width
