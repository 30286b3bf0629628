"""A steady state by its means alone. It takes microseconds, and knows no queue and no percentile."""

from collections.abc import Callable
from math import expm1, inf

from kvdash_inference.capacity.latency import Limit
from kvdash_inference.speed.load import Load
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.step import StepCost

_BISECTIONS = 12
_IDLE = 0.001


class SteadyState:
    """Of one copy of the server, for requests of the load's mean lengths."""

    def __init__(self, server: Server, cost: StepCost, load: Load) -> None:
        self._server, self._cost = server, cost
        reused = server.reused_tokens(load.shared_prefix_len)
        self._prompt_tokens, self._front_end_s = load.input_len - reused, cost.front_end_s(load.input_len)
        self._steps = max(1, (load.output_len - 1) / cost.tokens_per_step)
        self._attention_s = cost.attention.prefill_s(load.input_len) - cost.attention.prefill_s(reused)
        # Long answers stay longest, so the requests under way are further on than half of the mean.
        context = load.input_len + round(load.output_len * (1 + load.range_ratio**2 / 3) / 2)
        self._context_s = cost.attention.decode_s(context)

        shared_blocks = server.shared_blocks(reused)
        reserved = round(server.scheduling.reserved_share * load.output_len / 2)
        request_blocks = max(1, server.pool.blocks_for_request(context + reserved) - shared_blocks)
        held_requests = max(1, int((server.pool.blocks - shared_blocks) / request_blocks))
        self._step_room = inf
        if not server.scheduling.prefills_first:
            # Prompts come no faster than the steps have room for them.
            self._step_room = server.step_tokens * self._steps / (self._steps + self._prompt_tokens)
        self.most_decoding = min(server.parallelism.data * held_requests, server.max_running, self._step_room)

    def step_s(self, decoding: float) -> float:
        """From one decode step to the next, with the prompts that come between them."""
        cost, server, requests = self._cost, self._server, max(1, round(decoding))
        contexts_s = requests * self._context_s
        decode_s = cost.decode_s(requests, contexts_s)
        prompts = decoding / self._steps
        beside = 0 if server.scheduling.prefills_first else requests
        together = self._prompt_tokens * prompts / -expm1(-prompts)
        tokens = max(1, min(round(together), server.step_tokens - beside))
        attention_s = self._attention_s * tokens / self._prompt_tokens
        longest = min(tokens, self._prompt_tokens)
        prefill_s = cost.prefill_s(tokens, attention_s, longest, beside, contexts_s if beside else 0)
        prefill_steps = prompts * self._prompt_tokens / tokens
        return prefill_steps * prefill_s + decode_s * (1 - min(1, prefill_steps) if beside else 1)

    def rate(self, decoding: float) -> float:
        """The requests that finish in a second while so many decode."""
        return decoding / (self._steps * self.step_s(decoding))

    @property
    def max_rate(self) -> float:
        return min(self.rate(self.most_decoding), 1 / self._front_end_s)

    @property
    def gain_from_room(self) -> float:
        """How many times as many requests would finish if twice as many could run."""
        return self.rate(min(2 * self.most_decoding, self._step_room)) / self.rate(self.most_decoding)

    def decoding_at(self, rate: float) -> float:
        """How many requests decode at once at this rate; the most there can be, past `max_rate`."""
        return self._reaching(self.rate, rate)

    def decoding_within(self, tpot_s: float) -> float:
        """The most that may decode at once with this mean TPOT; 0 if even a lone request is slower."""
        return self._reaching(self.tpot_s, tpot_s) if self.least_tpot_s <= tpot_s else 0

    def _reaching(self, rising: Callable[[float], float], target: float) -> float:
        low, high = 0.0, self.most_decoding
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if rising(middle) < target else (low, middle)
        return high

    def tpot_s(self, decoding: float) -> float:
        return self.step_s(decoding) / self._cost.tokens_per_step

    @property
    def least_tpot_s(self) -> float:
        return self.tpot_s(_IDLE)

    @property
    def least_ttft_s(self) -> float:
        """On an idle server."""
        steps = -(-self._prompt_tokens // self._server.step_tokens)
        tokens = self._prompt_tokens // steps
        step_s = self._cost.prefill_s(tokens, self._attention_s / steps, tokens, 0, 0, prompts=1)
        return self._cost.efficiency.first_token_time * (self._front_end_s + steps * step_s)

    def bottleneck(self, decoding: float) -> Limit:
        """On which a request spends most: arithmetic, its share of what steps read, or crossing links."""
        forward = self._cost.forward
        tokens = self._prompt_tokens + self._steps * (1 + self._cost.drafts)
        batch = max(1, decoding / self._server.lanes)
        sending_s = forward.links.token_s + self._server.parallelism.data * forward.dispatch.token_s
        times_s: dict[Limit, float] = {
            "bandwidth": self._steps * (forward.reading_s(batch) / batch + self._context_s),
            "compute": self._attention_s + tokens * forward.arithmetic_s,
            "links": tokens * sending_s + self._steps * forward.offloaded_s / batch,
        }
        return max(times_s, key=times_s.__getitem__)
