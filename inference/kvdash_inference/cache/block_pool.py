"""One tier's blocks: each is free, in use, or evictable under a key until its room is needed."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.specs import CacheSpec


@dataclass(eq=False, slots=True)
class CacheEntry:
    """Blocks that are used, cached and evicted together."""

    spec: CacheSpec
    blocks: list[int]
    key: Key | None = None
    ref_count: int = 1
    expected_hits: int = 0
    """With none, an unused entry is evicted first, and is not copied to the host."""


class BlockPool:
    """Hands out block ids. When none is free, it evicts the least recently used entry."""

    def __init__(self, ids: range, on_evict: Callable[[CacheEntry], None] | None = None) -> None:
        self.total_blocks = len(ids)
        self.free_blocks = len(ids)
        self.cached_blocks = 0
        self.active_by_kind: Counter[str] = Counter()
        self.evictable: OrderedDict[CacheEntry, None] = OrderedDict()
        self.index: defaultdict[CacheSpec, dict[Key, CacheEntry]] = defaultdict(dict)
        self._on_evict = on_evict
        # Returned blocks go out before new ones, so that untouched memory stays unmapped.
        self._returned: list[int] = []
        self._first_unused = ids.start

    @property
    def available_blocks(self) -> int:
        return self.free_blocks + self.cached_blocks

    def allocate(self, spec: CacheSpec) -> CacheEntry:
        """A new entry with one user. The caller has seen to it that enough blocks are available."""
        width = spec.width
        while self.free_blocks < width:
            self._evict()
        blocks = self._returned[-width:]
        del self._returned[-width:]
        if missing := width - len(blocks):
            blocks += range(self._first_unused, self._first_unused + missing)
            self._first_unused += missing
        self.free_blocks -= width
        self.active_by_kind[spec.kind] += width
        return CacheEntry(spec, blocks)

    def cache(self, entry: CacheEntry, key: Key) -> None:
        entry.key = key
        self.index[entry.spec][key] = entry

    def uncache(self, entry: CacheEntry) -> None:
        """Take a held entry out of the index, because it will be written or is not to be kept."""
        if entry.key is not None:
            del self.index[entry.spec][entry.key]
            entry.key, entry.expected_hits = None, 0

    def acquire(self, entry: CacheEntry) -> None:
        if not entry.ref_count:
            del self.evictable[entry]
            self.cached_blocks -= entry.spec.width
            self.active_by_kind[entry.spec.kind] += entry.spec.width
        entry.ref_count += 1

    def release(self, entry: CacheEntry, expected_hits: int = 1) -> None:
        entry.ref_count -= 1
        entry.expected_hits += expected_hits
        if entry.ref_count:
            return
        self.active_by_kind[entry.spec.kind] -= entry.spec.width
        if entry.key is None:
            self._free(entry)
            return
        self.cached_blocks += entry.spec.width
        self.evictable[entry] = None
        if not entry.expected_hits:
            self.evictable.move_to_end(entry, last=False)

    def expect_fewer_hits(self, entry: CacheEntry) -> None:
        if entry.expected_hits:
            entry.expected_hits -= 1
            if not entry.expected_hits and entry in self.evictable:
                self.evictable.move_to_end(entry, last=False)

    def _evict(self) -> None:
        entry, _ = self.evictable.popitem(last=False)
        if self._on_evict and entry.expected_hits:
            self._on_evict(entry)
        self.uncache(entry)
        self.cached_blocks -= entry.spec.width
        self._free(entry)

    def _free(self, entry: CacheEntry) -> None:
        self._returned += entry.blocks
        self.free_blocks += entry.spec.width
