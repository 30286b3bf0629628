"""The queue, and the rule by which its first request starts."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from kvdash_inference.cache.holding import Holding
from kvdash_inference.cache.keys import Key
from kvdash_inference.cache.prefix import Hit, PrefixIndex
from kvdash_inference.engines.kvdash.layout import PoolLayout
from kvdash_inference.scheduling.request import Request


class Admission:
    """Requests start strictly in their order of arrival, so a long one is never starved by short ones."""

    def __init__(self, layout: PoolLayout, index: PrefixIndex, prefix_caching: bool) -> None:
        self.waiting: deque[Request] = deque()
        self.stalled = False
        """The first request found too few blocks, and none have come back since."""
        self.prompt_tokens = self.cached_tokens = self.host_cached_tokens = self.recomputed_tokens = 0
        self._layout, self._index, self._prefix_caching = layout, index, prefix_caching

    def admit(self, running: Mapping[Request, Holding]) -> Iterator[tuple[Request, Holding]]:
        """Start waiting requests for as long as the caller asks and there is room for all that has been started."""
        if self.stalled or not self.waiting:
            return
        owed_blocks = sum(self._owed_blocks(request, holding) for request, holding in running.items())
        prefilling = [request for request in running if request.computed < request.prompt_length]
        while self.waiting:
            request = self.waiting[0]
            keys = self._reusable_keys(request)
            hit = (request.pause and self._index.resume(keys, request.pause)) or self._index.longest_hit(keys)
            if self._is_being_computed(keys, hit, prefilling):
                return
            if owed_blocks + self._new_blocks(request, hit) > self._index.tiers.device.available_blocks:
                self.stalled = bool(running)
                return
            holding = self._start(self.waiting.popleft(), hit)
            yield request, holding
            owed_blocks += self._owed_blocks(request, holding)
            prefilling.append(request)

    def _reusable_keys(self, request: Request) -> Sequence[Key]:
        """The last token is always computed, for its logits."""
        if not (self._prefix_caching or request.pause):
            return ()
        block_size = self._layout.block_size
        return request.block_keys(block_size)[: (request.length - 1) // block_size]

    def _is_being_computed(self, keys: Sequence[Key], hit: Hit, prefilling: list[Request]) -> bool:
        """Whether a running prompt has this one's next block, so that a short wait turns a miss into a hit."""
        missed = hit.tokens // self._layout.block_size
        if missed >= len(keys):
            return False
        others = (other.block_keys(self._layout.block_size) for other in prefilling)
        return any(len(other) > missed and other[missed] == keys[missed] for other in others)

    def _needed_blocks(self, request: Request) -> int:
        """For the tokens so far and one block of answer, so that a request is not preempted as soon as it starts."""
        return self._layout.blocks_for_request(min(request.length + self._layout.block_size, request.final_length))

    def _owed_blocks(self, request: Request, holding: Holding) -> int:
        return max(0, self._needed_blocks(request) - holding.held_blocks)

    def _new_blocks(self, request: Request, hit: Hit) -> int:
        on_host = self._index.tiers.on_host
        in_use = (entry for entries in hit.entries for entry in entries if entry.users and not on_host(entry))
        return self._needed_blocks(request) - sum(entry.lane.width for entry in in_use)

    def _start(self, request: Request, hit: Hit) -> Holding:
        if request.pause:
            self.recomputed_tokens += max(0, request.pause.tokens - hit.tokens)
        else:
            request.cached_tokens, request.host_cached_tokens = hit.tokens, self._index.host_tokens(hit)
            self.prompt_tokens += request.prompt_length
            self.cached_tokens += request.cached_tokens
            self.host_cached_tokens += request.host_cached_tokens
        request.computed, request.pause = hit.tokens, None
        return Holding(self._index, hit, request.final_length, self._checkpoints(request, hit))

    def _checkpoints(self, request: Request, hit: Hit) -> frozenset[int]:
        """Where this request joined the cache, where it leaves an earlier one's path, and the end of its prompt."""
        if not self._prefix_caching:
            return frozenset()
        block_size = self._layout.block_size
        return frozenset({hit.tokens // block_size, hit.shared_blocks, (request.prompt_length - 1) // block_size})
