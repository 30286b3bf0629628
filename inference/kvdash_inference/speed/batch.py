"""Simulated requests, and the batch of those that decode. Any number of its steps is one sum."""

from heapq import heappop, heappush
from math import ceil

from kvdash_inference.speed.step import StepCost


class SimulatedRequest:
    __slots__ = (
        "blocks", "blocks_per_step", "computed", "context_s", "context_s_per_step", "final_blocks", "finished_s",
        "first_step", "first_token_s", "generated", "last_step", "output_tokens", "prompt_tokens", "ready_s", "sent_s",
    )  # fmt: skip

    def __init__(self, prompt_tokens: int, output_tokens: int, sent_s: float = 0, cached_tokens: int = 0) -> None:
        self.prompt_tokens, self.output_tokens, self.sent_s = prompt_tokens, output_tokens, sent_s
        self.computed, self.generated = cached_tokens, 0
        self.ready_s = self.first_token_s = self.finished_s = 0.0
        # While it decodes, what it holds and reads grows evenly from its first step to its last.
        self.first_step = self.last_step = 0
        self.blocks = self.final_blocks = self.blocks_per_step = self.context_s = self.context_s_per_step = 0.0


class DecodingBatch:
    def __init__(self, cost: StepCost) -> None:
        self._context_s, self._tokens_per_step = cost.attention.decode_s, cost.tokens_per_step
        self.requests: dict[SimulatedRequest, None] = {}
        """From the oldest to the youngest."""
        self.blocks = self.blocks_per_step = self.final_blocks = 0.0
        """These also count the requests whose prompts are being computed."""
        self.contexts_s = self.contexts_s_per_step = 0.0
        self.starts = self._step = 0
        self._finishes: list[tuple[int, int, SimulatedRequest]] = []

    @property
    def steps_to_finish(self) -> int:
        return self._finishes[0][0] - self._step

    def reserve(self, request: SimulatedRequest, blocks: float, final_blocks: float) -> None:
        request.blocks, request.final_blocks = blocks, final_blocks
        self.blocks += blocks
        self.final_blocks += final_blocks

    def start(self, request: SimulatedRequest) -> None:
        """Its prefill has made one token. If that is its last, it has finished."""
        request.generated += 1
        steps = ceil((request.output_tokens - request.generated) / self._tokens_per_step)
        request.first_step, request.last_step = self._step, self._step + steps
        request.context_s = self._context_s(request.prompt_tokens + request.generated)
        last_s = self._context_s(request.prompt_tokens + request.output_tokens)
        request.context_s_per_step = (last_s - request.context_s) / (steps or 1)
        request.blocks_per_step = (request.final_blocks - request.blocks) / (steps or 1)
        self.contexts_s += request.context_s
        self.contexts_s_per_step += request.context_s_per_step
        self.blocks_per_step += request.blocks_per_step
        self.requests[request] = None
        self.starts += 1
        heappush(self._finishes, (request.last_step, self.starts, request))

    def advance(self, steps: int) -> None:
        self._step += steps
        self.blocks += steps * self.blocks_per_step
        self.contexts_s += steps * self.contexts_s_per_step

    def pop_finished(self) -> SimulatedRequest | None:
        finishes = self._finishes
        while finishes and finishes[0][0] <= self._step:
            last_step, _, request = heappop(finishes)
            # A preempted request has left its entry behind.
            if request.last_step == last_step and request in self.requests:
                self._release(request)
                return request
        return None

    def preempt(self) -> SimulatedRequest:
        """The youngest request gives up its blocks, and later computes them again."""
        request = next(reversed(self.requests))
        self._release(request)
        generated = request.generated + int((self._step - request.first_step) * self._tokens_per_step)
        request.generated, request.computed = min(generated, request.output_tokens - 1), 0
        return request

    def _release(self, request: SimulatedRequest) -> None:
        del self.requests[request]
        steps = self._step - request.first_step
        self.blocks -= request.blocks + steps * request.blocks_per_step
        self.final_blocks -= request.final_blocks
        self.blocks_per_step -= request.blocks_per_step
        self.contexts_s -= request.context_s + steps * request.context_s_per_step
        self.contexts_s_per_step -= request.context_s_per_step
