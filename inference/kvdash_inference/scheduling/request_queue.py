"""The queue, and the rule by which its first request starts."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from kvdash_inference.cache.block_table import BlockTable
from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.prefix_cache import PrefixCache, PrefixHit
from kvdash_inference.engines.kvdash.layout import PoolLayout
from kvdash_inference.scheduling.request import Request


class RequestQueue:
    """Requests start strictly in order of arrival, so short ones never starve a long one."""

    def __init__(self, layout: PoolLayout, cache: PrefixCache, prefix_caching: bool) -> None:
        self.waiting: deque[Request] = deque()
        self.stalled = False
        """The first request found too few blocks, and none have come back since."""
        self.prompt_tokens = self.recomputed_tokens = 0
        self.cached_tokens = self.host_cached_tokens = 0
        self._layout, self._cache, self._prefix_caching = layout, cache, prefix_caching

    def admit(self, running: Mapping[Request, BlockTable]) -> Iterator[tuple[Request, BlockTable]]:
        """Start waiting requests for as long as the caller asks and there is room for them."""
        if self.stalled or not self.waiting:
            return
        owed_blocks = sum(self._owed_blocks(request, table) for request, table in running.items())
        prefilling = [request for request in running if request.computed < request.prompt_length]
        while self.waiting:
            request = self.waiting[0]
            keys = self._reusable_keys(request)
            resumed = request.preempted_at and self._cache.resume(keys, request.preempted_at)
            hit = resumed or self._cache.longest_hit(keys)
            if self._is_being_computed(keys, hit, prefilling):
                return
            if owed_blocks + self._new_blocks(request, hit) > self._cache.tiers.device.available_blocks:
                self.stalled = bool(running)
                return
            table = self._start(self.waiting.popleft(), hit)
            yield request, table
            owed_blocks += self._owed_blocks(request, table)
            prefilling.append(request)

    def _reusable_keys(self, request: Request) -> Sequence[Key]:
        """The last token is always computed, for its logits."""
        if not (self._prefix_caching or request.preempted_at):
            return ()
        block_size = self._layout.block_size
        return request.block_keys(block_size)[: (request.length - 1) // block_size]

    def _is_being_computed(self, keys: Sequence[Key], hit: PrefixHit, prefilling: list[Request]) -> bool:
        """Whether a running prompt has this one's next block: a short wait then makes a hit."""
        missed = hit.tokens // self._layout.block_size
        if missed >= len(keys):
            return False
        others = (other.block_keys(self._layout.block_size) for other in prefilling)
        return any(len(other) > missed and other[missed] == keys[missed] for other in others)

    def _needed_blocks(self, request: Request) -> int:
        """With one block of output, so that a request is not preempted as soon as it starts."""
        tokens = min(request.length + self._layout.block_size, request.final_length)
        return self._layout.blocks_for_request(tokens)

    def _owed_blocks(self, request: Request, table: BlockTable) -> int:
        return max(0, self._needed_blocks(request) - table.held_blocks)

    def _new_blocks(self, request: Request, hit: PrefixHit) -> int:
        on_host = self._cache.tiers.on_host
        entries = chain.from_iterable(hit.entries)
        in_use = (entry for entry in entries if entry.ref_count and not on_host(entry))
        return self._needed_blocks(request) - sum(entry.spec.width for entry in in_use)

    def _start(self, request: Request, hit: PrefixHit) -> BlockTable:
        if request.preempted_at:
            self.recomputed_tokens += max(0, request.preempted_at.tokens - hit.tokens)
        else:
            request.cached_tokens = hit.tokens
            request.host_cached_tokens = self._cache.host_tokens(hit)
            self.prompt_tokens += request.prompt_length
            self.cached_tokens += request.cached_tokens
            self.host_cached_tokens += request.host_cached_tokens
        request.computed, request.preempted_at = hit.tokens, None
        return BlockTable(self._cache, hit, request.final_length, self._checkpoints(request, hit))

    def _checkpoints(self, request: Request, hit: PrefixHit) -> frozenset[int]:
        """Where its hit ends, where it diverges from others, and where its prompt ends."""
        if not self._prefix_caching:
            return frozenset()
        block_size = self._layout.block_size
        prompt_blocks = (request.prompt_length - 1) // block_size
        return frozenset({hit.tokens // block_size, hit.shared_blocks, prompt_blocks})
