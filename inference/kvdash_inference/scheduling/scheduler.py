"""Continuous batching: which tokens each step computes, and who yields when blocks run out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from kvdash_inference.cache.block_table import BlockTable
from kvdash_inference.cache.prefix_cache import PrefixCache
from kvdash_inference.cache.tiers import Tiers
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.engines.kvdash.layout import PoolLayout
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.drafts import add_drafts, keep_drafts
from kvdash_inference.scheduling.occupancy import Occupancy
from kvdash_inference.scheduling.request import Request, Work
from kvdash_inference.scheduling.request_queue import RequestQueue
from kvdash_inference.scheduling.step import Chunk, Step

_LONGEST_REQUEST_TOKENS = 2**31 - 1
_SETTINGS = (
    "max_model_len",
    "max_num_seqs",
    "max_num_batched_tokens",
    "enable_prefix_caching",
    "enable_chunked_prefill",
)


class Overloaded(Exception):
    """The queue is full. The same request can succeed later."""


def require_fit(prompt_tokens: int, max_tokens: int, max_model_len: int) -> None:
    if not prompt_tokens:
        raise InputError("The prompt is empty. Send at least one token.", field="prompt")
    if max_tokens < 1:
        raise InputError(f"max_tokens is {max_tokens}, and must be at least 1.", field="max_tokens")
    if prompt_tokens + max_tokens > max_model_len:
        raise InputError(
            f"This model's maximum context length is {max_model_len} tokens, and the request needs "
            f"{prompt_tokens + max_tokens} ({prompt_tokens} in the prompt and {max_tokens} to generate). "
            "Shorten the prompt or lower max_tokens.",
            field="prompt" if prompt_tokens >= max_model_len else "max_tokens",
        )


class Scheduler:
    """Call `schedule`, start the step, then `commit` it: one step at a time, from one thread.

    A device works in order, so a step may be committed, and its blocks reused, before it has run.

    Nothing waits forever. Only the youngest running request is ever preempted, and a request is
    accepted only if the pool holds it alone, so the oldest always advances.
    """

    def __init__(
        self,
        layout: PoolLayout,
        num_blocks: int,
        host_blocks: int = 0,
        *,
        max_model_len: int | None = None,
        max_num_seqs: int = 256,
        max_num_batched_tokens: int = 2048,
        enable_prefix_caching: bool = True,
        enable_chunked_prefill: bool = True,
        max_waiting: int = 1024,
    ) -> None:
        self.layout = layout
        self.max_model_len = layout.longest_request(num_blocks - 1, max_model_len or _LONGEST_REQUEST_TOKENS)
        self.running: dict[Request, BlockTable] = {}
        self.work = Work()
        # Every running request must find a place in every step.
        self._max_running = min(max_num_seqs, max_num_batched_tokens)
        self._step_tokens = max_num_batched_tokens
        self._prefix_caching, self._chunked = enable_prefix_caching, enable_chunked_prefill
        self._max_waiting = max_waiting
        step_columns = ceil_div(max_num_batched_tokens, layout.block_size)
        step_blocks = step_columns * len(layout.groups) + layout.state_blocks
        self.tiers = Tiers(num_blocks, host_blocks, write_ahead_blocks=step_blocks)
        self._cache = PrefixCache(layout, self.tiers)
        self._queue = RequestQueue(layout, self._cache, enable_prefix_caching)
        self._preemptions = self._finished_requests = 0

    @classmethod
    def from_settings(
        cls, layout: PoolLayout, num_blocks: int, host_blocks: int, settings: EngineSettings, **changes: Any
    ) -> Self:
        given = {name: getattr(settings, name) for name in _SETTINGS}
        return cls(layout, num_blocks, host_blocks, **given | changes)

    @property
    def has_work(self) -> bool:
        return bool(self.running or self._queue.waiting)

    @property
    def may_admit(self) -> bool:
        """Whether the next step could start a waiting request."""
        has_room = len(self.running) < self._max_running and not self._queue.stalled
        return has_room and bool(self._queue.waiting)

    @property
    def has_prefills(self) -> bool:
        """Whether the next step may do more than decode."""
        return self.may_admit or any(each.computed + 1 < each.length for each in self.running)

    def add(self, *requests: Request) -> None:
        """Queue all of the requests, or none."""
        for request in requests:
            require_fit(request.prompt_length, request.max_tokens, self.max_model_len)
        waiting = self._queue.waiting
        if len(waiting) + len(requests) > self._max_waiting:
            raise Overloaded(
                f"{len(waiting):,} requests are waiting, and {len(requests):,} more would pass the "
                f"queue's limit of {self._max_waiting:,}. Try again shortly."
            )
        for request in requests:
            request.entered_at = self.work
            if not self._prefix_caching:
                request.isolate()
        waiting += requests

    def abort(self, request: Request) -> None:
        """End a request. Its blocks are available at once, and what it computed stays cached."""
        if request in self.running:
            self.running.pop(request).close()
        elif request in self._queue.waiting:
            self._queue.waiting.remove(request)
        else:
            return
        request.finished, request.left_at = True, self.work
        self._finished_requests += 1
        self._queue.stalled = False

    def forget(self, request: Request) -> None:
        """Let no later request reuse the blocks of this one, which may hold NaNs."""
        self._cache.forget(request.block_keys(self.layout.block_size))

    def schedule(self, drafts: Mapping[Request, Sequence[int]] | None = None) -> Step:
        """A step that only decodes takes as many of the drafts as the spare blocks allow."""
        chunks, block_size = self._decodes(), self.layout.block_size
        decodes = len(chunks)
        self._add_prefills(chunks)
        if self.layout.state_blocks and self._prefix_caching:
            # Last, so that snapshots take only the blocks that no request needs.
            for request, table, start, _, _ in chunks:
                if start % block_size == 0:
                    table.snapshot(request.block_keys(block_size), start, start >= request.prompt_length)
        only_decodes = len(chunks) == decodes
        taken = add_drafts(chunks, drafts) if drafts and only_decodes else ()
        return Step(self.layout, chunks, self.tiers.end_step(), only_decodes, taken)

    def commit(self, step: Step, tokens: Sequence[int]) -> None:
        """`tokens` has one for each of `step.sampled`. Replace pending ones before the next commit."""
        block_size, new_tokens = self.layout.block_size, iter(tokens)
        self.work = Work(self.work.steps + 1, self.work.tokens + step.token_count)
        for request, table, start, stop, sampled in step.chunks:
            if sampled:
                token = next(new_tokens)
            if request.finished:
                continue
            request.computed = stop
            if stop >= table.advances_at:
                table.advance(request.block_keys(block_size), stop)
            if start < request.prompt_length:
                self._queue.stalled = False
            if sampled:
                request.output_tokens.append(token)
                request.length += 1
                if request.length == request.prompt_length + request.max_tokens:
                    self.abort(request)

    def commit_drafts(self, step: Step, gained: Sequence[Sequence[int]]) -> None:
        """For a step with drafts. Each request has gained its accepted ones and one more token."""
        chunks = [keep_drafts(chunk, tokens[:-1]) for chunk, tokens in zip(step.chunks, gained, strict=True)]
        self.commit(replace(step, chunks=chunks), [tokens[-1] for tokens in gained])

    def occupancy(self) -> Occupancy:
        device, host, queue = self.tiers.device, self.tiers.host, self._queue
        return Occupancy(
            total_blocks=device.total_blocks,
            active_blocks=device.total_blocks - device.available_blocks,
            cached_blocks=device.cached_blocks,
            free_blocks=device.free_blocks,
            active_by_kind={kind: device.active_by_kind[kind] for kind in ("full", "window", "state")},
            block_bytes=self.layout.block_bytes if self.layout.stages else 0,
            host_total_blocks=host.total_blocks,
            host_used_blocks=host.total_blocks - host.free_blocks,
            running=len(self.running),
            waiting=len(queue.waiting),
            prompt_tokens=queue.prompt_tokens,
            cached_tokens=queue.cached_tokens,
            host_cached_tokens=queue.host_cached_tokens,
            preemptions=self._preemptions,
            recomputed_tokens=queue.recomputed_tokens,
            finished_requests=self._finished_requests,
        )

    def _decodes(self) -> list[Chunk]:
        chunks = []
        for request, table in list(self.running.items()):
            stop = request.length
            if (
                request.computed + 1 == stop
                and not request.preempted_at
                and (stop <= table.held_tokens or self._make_room(request))
            ):
                # Twice as fast as `Chunk(...)`, and this runs for every request in every step.
                chunks.append(tuple.__new__(Chunk, (request, table, stop - 1, stop, True)))
        return chunks

    def _add_prefills(self, chunks: list[Chunk]) -> None:
        budget = self._step_tokens - len(chunks)
        for request in [each for each in self.running if each.computed + 1 < each.length]:
            if request.preempted_at or not (budget and (taken := self._add_prefill(request, budget, chunks))):
                return
            budget -= taken
        admitted = self._queue.admit(self.running)
        while budget and self.may_admit and (started := next(admitted, None)):
            request, self.running[request] = started
            # Once a load has begun, new requests skip the step: their blocks may be on the way.
            if not self.tiers.loading:
                if not (taken := self._add_prefill(request, budget, chunks)):
                    return
                budget -= taken

    def _add_prefill(self, request: Request, budget: int, chunks: list[Chunk]) -> int:
        """Add as long a chunk as the budget and the blocks allow, and return its length."""
        table, start = self.running[request], request.computed
        if not chunks and not self._make_room(request):
            return 0
        stop = min(request.length, start + budget, table.max_length())
        if not self._chunked:
            if chunks and stop < request.length:
                return 0
        elif self.layout.state_blocks:
            edges = (blocks * self.layout.block_size for blocks in table.checkpoints)
            stop = min([stop, *(edge for edge in edges if edge > start)])
        if stop > start:
            table.grow(stop)
            chunks.append(Chunk(request, table, start, stop, stop == request.length))
        return stop - start

    def _make_room(self, request: Request) -> bool:
        """Preempt the youngest until `request` can take a token, or is itself preempted."""
        table = self.running[request]
        while not table.grow(request.computed + 1):
            victim, held = self.running.popitem()
            keys = victim.block_keys(self.layout.block_size)
            victim.preempted_at = held.preempt(keys, victim.computed)
            victim.preemptions += 1
            self._preemptions += 1
            self._queue.waiting.appendleft(victim)
            self._queue.stalled = False
            if victim is request:
                return False
        return True
