"""The device pool with the host tier behind it, and a step's copies between them."""

from dataclasses import dataclass, field

from kvdash_inference.cache.block_pool import BlockPool, CacheEntry
from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.specs import CacheSpec
from kvdash_inference.engines.kvdash.layout import NULL_BLOCK

Pairs = list[tuple[int, int]]


@dataclass(frozen=True)
class Copies:
    """Batches of (source block, target block). The pairs of a batch are independent.

    `evictions` and then `states` must finish before the forward pass starts. `stores` and then
    `loads` may run alongside it: it writes no block that they read, and reads none that they write.
    All four end before the next step.
    """

    evictions: Pairs = field(default_factory=list)
    """Device to host, of blocks that this step overwrites."""
    states: Pairs = field(default_factory=list)
    """Device to device: snapshots of recurrent state, taken or restored."""
    stores: Pairs = field(default_factory=list)
    """Device to host."""
    loads: Pairs = field(default_factory=list)
    """Host to device."""

    def __bool__(self) -> bool:
        return bool(self.evictions or self.states or self.stores or self.loads)


_NO_COPIES = Copies()


class Tiers:
    """An evicted entry moves to the host and a hit moves it back, so the tiers add up."""

    def __init__(self, num_blocks: int, host_blocks: int, write_ahead_blocks: int = 0) -> None:
        self.device = BlockPool(range(NULL_BLOCK + 1, num_blocks), self._store if host_blocks else None)
        self.host = BlockPool(range(host_blocks))
        # What is written ahead lies in both tiers, so it is kept to a 16th of the host's.
        self.write_ahead_blocks = min(write_ahead_blocks, host_blocks // 16)
        self._start_step()

    @property
    def loading(self) -> bool:
        return bool(self._loads)

    def find(self, spec: CacheSpec, key: Key) -> CacheEntry | None:
        return self.device.index[spec].get(key) or self.host.index[spec].get(key)

    def on_host(self, entry: CacheEntry) -> bool:
        return self.host.index[entry.spec].get(entry.key) is entry

    def allocate(self, spec: CacheSpec) -> CacheEntry:
        """Device blocks for this step to write."""
        entry = self.device.allocate(spec)
        self._written.update(entry.blocks)
        return entry

    def fetch(self, found: list[CacheEntry]) -> list[CacheEntry]:
        """Hold these entries on the device, loading those that are on the host."""
        # All are held before any is loaded, so that loading one cannot evict another.
        for entry in found:
            (self.host if self.on_host(entry) else self.device).acquire(entry)
        return [self._load(entry) if self.on_host(entry) else entry for entry in found]

    def copy(self, source: CacheEntry) -> CacheEntry:
        """New device blocks that hold what `source` holds now."""
        entry = self.allocate(source.spec)
        self._states += zip(source.blocks, entry.blocks, strict=True)
        return entry

    def store_before_writing(self, entry: CacheEntry, key: Key) -> None:
        """Keep on the host what a device entry holds now."""
        self._written.update(entry.blocks)
        self._store(CacheEntry(entry.spec, entry.blocks, key))

    def release_after_step(self, entry: CacheEntry, expected_hits: int = 1) -> None:
        """Release an entry that this step's copies use, once the step can allocate no more."""
        self._pinned.append((entry, expected_hits))

    def end_step(self) -> Copies:
        if not (self._written or self._loads or self._pinned or self._stores):
            return _NO_COPIES
        pairs = [(source, target) for target, source in self._stores.items()]
        evictions = [pair for pair in pairs if pair[0] in self._written]
        for _, target in evictions:
            del self._stores[target]
        if self._written or self._loads:
            self._write_ahead()
        for entry, expected_hits in self._pinned:
            self.device.release(entry, expected_hits)
        for entry in self._loaded:
            if entry.spec.kind != "state":
                self.host.uncache(entry)
            self.host.release(entry)
        stores = [(source, target) for target, source in self._stores.items()]
        copies = Copies(evictions, self._states, stores, self._loads)
        self._start_step()
        return copies

    def _start_step(self) -> None:
        # By target, so that a host block that is allocated twice in a step is written once.
        self._stores: dict[int, int] = {}
        self._loads: Pairs = []
        self._states: Pairs = []
        self._written: set[int] = set()
        self._pinned: list[tuple[CacheEntry, int]] = []
        self._loaded: list[CacheEntry] = []

    def _load(self, source: CacheEntry) -> CacheEntry:
        entry = self.device.allocate(source.spec)
        # State is written in place, so the request owns this copy and the host keeps the snapshot.
        if source.spec.kind != "state":
            self.device.cache(entry, source.key)
        self._loads += zip(source.blocks, entry.blocks, strict=True)
        self._loaded.append(source)
        return entry

    def _store(self, entry: CacheEntry) -> None:
        host = self.host
        if stored := host.index[entry.spec].get(entry.key):
            host.acquire(stored)
        elif host.available_blocks >= entry.spec.width:
            stored = host.allocate(entry.spec)
            host.cache(stored, entry.key)
            self._stores.update(zip(stored.blocks, entry.blocks, strict=True))
        else:
            return
        host.release(stored)

    def _write_ahead(self) -> None:
        """Store the entries that are next to be evicted, so that no later step waits for them."""
        wanted_blocks = self.write_ahead_blocks - self.device.free_blocks
        for entry in self.device.evictable:
            if wanted_blocks <= 0:
                return
            wanted_blocks -= entry.spec.width
            if entry.expected_hits and entry.key not in self.host.index[entry.spec]:
                self._store(entry)
