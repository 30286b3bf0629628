"""Requests through an engine's scheduler and pool, from event to event.

Between an arrival, a finish and a full pool, all steps decode the same requests, and each takes a
little longer than the last. Such a run of steps is summed in one go, as are a long prompt's chunks.
"""

from collections import deque
from collections.abc import Sequence
from math import ceil, inf, sqrt
from typing import NamedTuple

from kvdash_inference.capacity.latency import Limit
from kvdash_inference.speed.batch import DecodingBatch, SimulatedRequest
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.step import StepCost

# After so many, requests are admitted only with room for all their tokens, which bounds the work.
_MOST_PREEMPTIONS = 10_000


class ServerActivity(NamedTuple):
    """What the server did. Each request has its own times."""

    duration_s: float
    held_back_s: dict[Limit, float]
    """For how long some request was waiting for room in the cache, or in the batch."""
    preemptions: int
    peak_pool_share: float


class LoadSimulation:
    def __init__(self, server: Server, cost: StepCost, shared_tokens: int = 0) -> None:
        """All prompts begin with `shared_tokens`, which are computed and held once."""
        self._cost, self._scheduling = cost, server.scheduling
        self._max_running, self._step_tokens = server.max_running, server.step_tokens
        # A prompt that may not be cut waits for a step that has room for all of it.
        self._prompt_tokens = server.lanes * (server.scheduling.prompt_tokens or inf)
        if not server.scheduling.chunks_prompts:
            self._prompt_tokens = server.step_tokens
        # A pipeline starts a batch at every stage's turn, so no arrival waits for a whole further round.
        self._plans_ahead = server.scheduling.overlaps and server.lanes == server.parallelism.data
        self._shared_tokens, self._shared_blocks = shared_tokens, server.shared_blocks(shared_tokens)
        self._blocks_for = server.pool.blocks_for_request
        self._pool_blocks = server.parallelism.data * max(1, server.pool.blocks - self._shared_blocks)

        self._unsent: deque[SimulatedRequest] = deque()
        self._arriving: deque[SimulatedRequest] = deque()
        self._waiting: deque[SimulatedRequest] = deque()
        self._prefilling: SimulatedRequest | None = None
        self._batch = DecodingBatch(cost)
        self._now_s = self._front_end_s = self._peak_blocks = 0.0
        self._planned_s = 0.0
        """When the next step was planned, and so the latest arrival that it can have."""
        self._unpolled_steps = self._preemptions = 0
        self._obstacle: Limit | None = None
        self._held_back_s: dict[Limit, float] = {"cache": 0, "max_num_seqs": 0}

    def run(self, requests: Sequence[SimulatedRequest], clients: int | None = None) -> ServerActivity:
        """With `clients`, a request past the first so many is sent when another has finished."""
        for request in requests[:clients]:
            self._send(request)
        self._unsent += requests[len(self._arriving) :]
        arriving, waiting = self._arriving, self._waiting
        while True:
            if not self._unpolled_steps:
                while arriving and arriving[0].ready_s <= self._planned_s:
                    waiting.append(arriving.popleft())
            self._obstacle = None
            if (waiting or self._prefilling) and self._prefill():
                continue
            if self._batch.requests:
                self._decode()
            elif arriving:
                self._now_s = self._planned_s = max(self._now_s, arriving[0].ready_s)
                self._unpolled_steps = 0
            else:
                pool_share = self._peak_blocks / self._pool_blocks
                return ServerActivity(self._now_s, self._held_back_s, self._preemptions, pool_share)

    def _send(self, request: SimulatedRequest) -> None:
        """The front end reads and tokenises one request at a time."""
        request.ready_s = max(self._front_end_s, request.sent_s)
        if not request.generated:
            self._front_end_s = request.ready_s = request.ready_s + self._cost.front_end_s(request.prompt_tokens)
        self._arriving.append(request)

    def _prefill(self) -> bool:
        """Takes a step with prompts in it, if any can run."""
        batch, attention = self._batch, self._cost.attention.prefill_s
        decodes = 0 if self._scheduling.prefills_first else len(batch.requests)
        budget = self._step_tokens - decodes
        if self._prefilling and self._take_whole_chunks(self._prefilling, decodes, budget):
            return True
        tokens = longest = 0
        attention_s = 0.0
        done: list[SimulatedRequest] = []
        while tokens < budget and (request := self._prefilling or self._admit(tokens, len(done))):
            start, length = request.computed, request.prompt_tokens + request.generated
            request.computed = stop = min(length, start + budget - tokens)
            attention_s += attention(stop) - attention(start) if start else attention(stop)
            tokens += stop - start
            longest = max(longest, stop - start)
            self._prefilling = request if stop < length else None
            if stop == length:
                done.append(request)
        if not tokens:
            return False
        prompts = len(done) + bool(self._prefilling) + len(self._waiting)
        time_s = self._cost.prefill_s(tokens, attention_s, longest, decodes, decodes and batch.contexts_s, prompts)
        self._unpolled_steps = 0
        batch.advance(1 if decodes else 0)
        for request in done:
            request.first_token_s = request.first_token_s or self._now_s + time_s
            batch.start(request)
        self._end_steps(time_s, time_s)
        return True

    def _take_whole_chunks(self, request: SimulatedRequest, decodes: int, budget: int) -> bool:
        """The steps that a long prompt fills alone, up to its last chunk or the next finish."""
        batch, attention, start = self._batch, self._cost.attention.prefill_s, request.computed
        steps = (request.prompt_tokens + request.generated - start - 1) // budget
        if (steps := min(steps, batch.steps_to_finish) if decodes else steps) < 2:
            return False
        request.computed += steps * budget
        attention_s = (attention(request.computed) - attention(start)) / steps
        contexts_s = decodes and batch.contexts_s + steps / 2 * batch.contexts_s_per_step
        step_s = self._cost.prefill_s(budget, attention_s, budget, decodes, contexts_s, 1 + len(self._waiting))
        batch.advance(steps if decodes else 0)
        self._end_steps(steps * step_s, step_s)
        return True

    def _admit(self, tokens: int, admitted: int) -> SimulatedRequest | None:
        """The next waiting request, if it may join a step that has so many tokens already."""
        if not self._waiting:
            return None
        request, batch = self._waiting[0], self._batch
        running = len(batch.requests) + admitted
        if running >= self._max_running:
            self._obstacle = "max_num_seqs"
            return None
        if self._shared_tokens and (batch.starts or admitted):
            request.computed = max(request.computed, min(self._shared_tokens, request.prompt_tokens - 1))
        length = request.prompt_tokens + request.generated
        if tokens and tokens + length - request.computed > self._prompt_tokens:
            return None
        blocks = self._blocks_for(length) - self._shared_blocks
        final_blocks = self._blocks_for(request.prompt_tokens + request.output_tokens) - self._shared_blocks
        held = batch.blocks + blocks
        reserved_share = self._scheduling.reserved_share if self._preemptions < _MOST_PREEMPTIONS else 1
        reserved = reserved_share * (batch.final_blocks + final_blocks - held)
        if running and held + reserved + batch.blocks_per_step > self._pool_blocks:
            self._obstacle = "cache"
            return None
        batch.reserve(request, blocks, final_blocks)
        return self._waiting.popleft()

    def _decode(self) -> None:
        """Takes all steps up to the next event."""
        batch, scheduling = self._batch, self._scheduling
        requests, steps = len(batch.requests), batch.steps_to_finish
        room = self._pool_blocks - batch.blocks
        if steps * batch.blocks_per_step > room > 0 and requests > 1:
            steps = max(1, int(room / batch.blocks_per_step))
        first_s = self._cost.decode_s(requests, batch.contexts_s)
        last_s = self._cost.decode_s(requests, batch.contexts_s + steps * batch.contexts_s_per_step)
        growth_s = max(0, last_s - first_s) / steps
        if self._arriving and not self._waiting:
            # The steps until it arrives solve: steps × first_s + steps² × growth_s / 2 = wait_s.
            wait_s = max(0, self._arriving[0].ready_s - self._now_s)
            unseen = ceil(2 * wait_s / (first_s + sqrt(first_s * first_s + 2 * growth_s * wait_s)))
            unseen = max(1, unseen + self._plans_ahead)
            steps = min(steps, unseen + -(self._unpolled_steps + unseen) % scheduling.poll_steps)
        self._unpolled_steps = (self._unpolled_steps + steps) % scheduling.poll_steps
        batch.advance(steps)
        self._end_steps(steps * (first_s + growth_s * steps / 2), first_s + growth_s * (steps - 0.5))

    def _end_steps(self, time_s: float, last_step_s: float) -> None:
        batch = self._batch
        self._now_s += time_s
        self._planned_s = self._now_s - last_step_s if self._plans_ahead else self._now_s
        if self._obstacle:
            self._held_back_s[self._obstacle] += time_s
        if batch.blocks > self._peak_blocks:
            self._peak_blocks = batch.blocks
        while finished := batch.pop_finished():
            finished.finished_s = self._now_s
            if self._unsent:
                self._unsent[0].sent_s = self._now_s
                self._send(self._unsent.popleft())
        while batch.blocks + batch.blocks_per_step > self._pool_blocks and len(batch.requests) > 1:
            self._waiting.appendleft(batch.preempt())
            self._preemptions += 1
