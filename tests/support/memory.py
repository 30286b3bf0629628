"""A stand-in for the runner that stores, in place of keys and values, which prefix each slot was computed from."""

from itertools import accumulate, zip_longest

from kvdash_inference.engines.kvdash.layout import NULL_BLOCK


def prefixes(request, drafts=()):
    """An identity for each prefix of a request, the empty one first."""
    tokens = [*request.tokens, *drafts]
    return list(accumulate(tokens, lambda before, token: hash((before, token)), initial=hash(request.salt)))


def gained_tokens(request, drafts):
    """The token at a position is that position modulo 3."""
    right = [place % 3 for place in range(request.length, request.length + len(drafts) + 1)]
    accepted = next((index for index, draft in enumerate(drafts) if draft != right[index]), len(drafts))
    return right[: accepted + 1]


class SimulatedMemory:
    """Runs steps, and fails if a chunk reads anything but its own tokens or if the copies could race the compute."""

    def __init__(self, scheduler, rng=None):
        """With `rng`, requests get drafts, of which some are wrong."""
        self.rng = rng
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
        step = self.scheduler.schedule(self.drafts() if self.rng else None)
        assert step.chunks or step.copies, "a step that does nothing"
        meanwhile()
        self.execute(step)
        if step.drafts:
            self.scheduler.commit_drafts(step, list(map(gained_tokens, step.sampled, step.drafts)))
        else:
            self.scheduler.commit(step, [request.length % 3 for request in step.sampled])
        self.steps.append(step)
        return step

    def drafts(self):
        def guesses(first):
            places = range(first, first + self.rng.randrange(12))
            return [(place + (self.rng.random() < 0.2)) % 3 for place in places]

        return {request: guesses(request.length) for request in self.scheduler.running if request.output_tokens}

    def execute(self, step):
        copies = step.copies
        self.copy(self.device, self.host, copies.evictions)
        self.copy(self.device, self.device, copies.states)
        self.copy(self.device, self.host, copies.stores)
        self.copy(self.host, self.device, copies.loads)
        tables = step.tables().tolist()
        written, read = [], set()
        identities = [prefixes(chunk.request, drafts or ()) for chunk, drafts in zip_longest(step.chunks, step.drafts)]
        for index, chunk in enumerate(step.chunks):
            written += self.write(chunk, [table[index] for table in tables], identities[index])
        for index, chunk in enumerate(step.chunks):
            read |= self.read(chunk, [table[index] for table in tables], identities[index])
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
