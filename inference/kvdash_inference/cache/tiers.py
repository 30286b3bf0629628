"""The device pool with the host tier behind it, and the copies that a step must make between them."""

from dataclasses import dataclass, field

from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.lanes import Lane
from kvdash_inference.cache.pool import BlockPool, Entry
from kvdash_inference.engines.kvdash.layout import NULL_BLOCK

Pairs = list[tuple[int, int]]

_HOST_SHARE_WRITTEN_AHEAD = 1 / 16


@dataclass(frozen=True)
class Copies:
    """Batches of (source block, target block). The pairs of one batch are independent of each other.

    `evictions` and then `states` must finish before the forward pass starts. `stores` and then `loads` may run
    alongside it: it writes no block that they read, and reads none that they write. All four end before the next step.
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


class Tiers:
    """An evicted entry moves to the host and a hit moves it back, so the two tiers add up to one larger cache."""

    def __init__(self, num_blocks: int, host_blocks: int, write_ahead_blocks: int = 0) -> None:
        self.device = BlockPool(range(NULL_BLOCK + 1, num_blocks), self._store if host_blocks else None)
        self.host = BlockPool(range(host_blocks))
        # What is written ahead lies in both tiers, so it is kept to a small share of the host's.
        self._write_ahead_blocks = min(write_ahead_blocks, int(host_blocks * _HOST_SHARE_WRITTEN_AHEAD))
        self._start_step()

    @property
    def loading(self) -> bool:
        return bool(self._loads)

    def find(self, lane: Lane, key: Key) -> Entry | None:
        return self.device.index[lane].get(key) or self.host.index[lane].get(key)

    def on_host(self, entry: Entry) -> bool:
        return self.host.index[entry.lane].get(entry.key) is entry

    def allocate(self, lane: Lane) -> Entry:
        """Device blocks for this step to write."""
        entry = self.device.allocate(lane)
        self._written.update(entry.blocks)
        return entry

    def fetch(self, found: list[Entry]) -> list[Entry]:
        """Hold these entries on the device, loading those that are on the host."""
        hosted = [self.on_host(entry) for entry in found]
        # All are held before any is loaded, lest the room for one be made by evicting another.
        for entry, on_host in zip(found, hosted, strict=True):
            (self.host if on_host else self.device).acquire(entry)
        return [self._load(entry) if on_host else entry for entry, on_host in zip(found, hosted, strict=True)]

    def copy(self, source: Entry) -> Entry:
        """New device blocks that hold what `source` holds now."""
        entry = self.allocate(source.lane)
        self._states += zip(source.blocks, entry.blocks, strict=True)
        return entry

    def store_before_writing(self, entry: Entry, key: Key) -> None:
        """Keep on the host what a device entry holds now."""
        self._written.update(entry.blocks)
        self._store(Entry(entry.lane, entry.blocks, key))

    def release_after_step(self, entry: Entry, votes: int = 1) -> None:
        """Release a device entry that this step's copies use, once the step can no longer hand out its blocks."""
        self._pinned.append((entry, votes))

    def end_step(self) -> Copies:
        evictions = [(source, target) for target, source in self._stores.items() if source in self._written]
        for _, target in evictions:
            del self._stores[target]
        if self._written or self._loads:
            self._write_ahead()
        for entry, votes in self._pinned:
            self.device.release(entry, votes)
        for entry in self._loaded:
            if entry.lane.kind != "state":
                self.host.withdraw(entry)
            self.host.release(entry)
        copies = Copies(evictions, self._states, [pair[::-1] for pair in self._stores.items()], self._loads)
        self._start_step()
        return copies

    def _start_step(self) -> None:
        # By target, so that a host block that is given out twice in a step is written only for its last owner.
        self._stores: dict[int, int] = {}
        self._loads: Pairs = []
        self._states: Pairs = []
        self._written: set[int] = set()
        self._pinned: list[tuple[Entry, int]] = []
        self._loaded: list[Entry] = []

    def _load(self, source: Entry) -> Entry:
        entry = self.device.allocate(source.lane)
        # State is written in place, so the device's copy is its request's own and the host keeps the snapshot.
        if source.lane.kind != "state":
            self.device.publish(entry, source.key)
        self._loads += zip(source.blocks, entry.blocks, strict=True)
        self._loaded.append(source)
        return entry

    def _store(self, entry: Entry) -> None:
        host = self.host
        if stored := host.index[entry.lane].get(entry.key):
            host.acquire(stored)
        elif host.available_blocks >= entry.lane.width:
            stored = host.allocate(entry.lane)
            host.publish(stored, entry.key)
            self._stores.update(zip(stored.blocks, entry.blocks, strict=True))
        else:
            return
        host.release(stored)

    def _write_ahead(self) -> None:
        """Store the entries that are next to be evicted, so that a later step need not wait for their copy."""
        wanted_blocks = self._write_ahead_blocks - self.device.free_blocks
        for entry in self.device.idle:
            if wanted_blocks <= 0:
                return
            wanted_blocks -= entry.lane.width
            if entry.votes and entry.key not in self.host.index[entry.lane]:
                self._store(entry)
