"""A stand-in for the runner that stores, in place of keys and values, which prefix each slot was computed from."""

from itertools import accumulate

from kvdash_inference.engines.kvdash.layout import NULL_BLOCK


def prefixes(request):
    """An identity for each prefix of a request, the empty one first."""
    return list(accumulate(request.tokens, lambda before, token: hash((before, token)), initial=hash(request.salt)))


class SimulatedMemory:
    """Runs steps, and fails if a chunk reads anything but its own tokens or if the copies could race the compute."""

    def __init__(self, scheduler):
        self.scheduler, self.layout = scheduler, scheduler.layout
        self.device, self.host = {}, {}
        self.steps = []

    def run(self, *requests, limit=20_000):
        self.scheduler.add(*requests)
        for _ in range(limit):
            if not self.scheduler.has_work:
                return requests
            self.step()
        raise AssertionError("the requests never finished")

    def step(self, meanwhile=lambda: None):
        step = self.scheduler.schedule()
        assert step.chunks or step.copies, "a step that does nothing"
        meanwhile()
        self.execute(step)
        self.scheduler.commit(step, [len(request.tokens) % 3 for request in step.sampled])
        self.steps.append(step)
        return step

    def execute(self, step):
        copies = step.copies
        self.copy(self.device, self.host, copies.evictions)
        self.copy(self.device, self.device, copies.states)
        self.copy(self.device, self.host, copies.stores)
        self.copy(self.host, self.device, copies.loads)
        tables = step.tables().tolist()
        written, read = [], set()
        for index, chunk in enumerate(step.chunks):
            rows, identities = [table[index] for table in tables], prefixes(chunk.request)
            written += self.write(chunk, rows, identities)
        for index, chunk in enumerate(step.chunks):
            read |= self.read(chunk, [table[index] for table in tables], prefixes(chunk.request))
        assert len(written) == len(set(written)), "two chunks write one block"
        assert NULL_BLOCK not in written
        assert all(block <= self.scheduler.tiers.device.total_blocks for block in written)
        assert all(target < self.scheduler.tiers.host.total_blocks for _, target in copies.evictions + copies.stores)
        assert not {source for source, _ in copies.stores} & set(written), "a store races the forward pass"
        assert not {target for _, target in copies.loads} & {*read, *written}, "a load races the forward pass"

    def copy(self, sources, targets, pairs):
        written = {target for _, target in pairs}
        assert len(written) == len(pairs), "one batch writes a block twice"
        assert sources is not targets or not written & {source for source, _ in pairs}
        targets.update({target: dict(sources[source]) for source, target in pairs})

    def write(self, chunk, rows, identities):
        size, written = self.layout.block_size, set()
        for group in range(len(self.layout.groups)):
            for position in range(chunk.start, chunk.stop):
                block = rows[group][position // size]
                self.device.setdefault(block, {})[position % size] = (group, identities[position + 1])
                written.add(block)
        for part, block in enumerate(rows[-1][: self.layout.state_blocks]):
            assert chunk.start == 0 or self.device[block] == {0: ("state", part, identities[chunk.start])}
            self.device[block] = {0: ("state", part, identities[chunk.stop])}
            written.add(block)
        return written

    def read(self, chunk, rows, identities):
        size, read = self.layout.block_size, set()
        for index, group in enumerate(self.layout.groups):
            for position in range(group.first_needed_token(chunk.start), chunk.stop):
                block = rows[index][position // size]
                assert self.device[block][position % size] == (index, identities[position + 1])
                read.add(block)
        return read
