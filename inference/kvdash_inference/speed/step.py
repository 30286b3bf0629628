"""How long a step takes. With several lanes it is a round of all, which the busiest one sets."""

from math import ceil, inf
from typing import NamedTuple

from kvdash_inference.capacity.setting_values import FLOAT_DTYPES
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.speed import links
from kvdash_inference.speed.efficiency import Efficiency, combine
from kvdash_inference.speed.kernel_times import AttentionTimes, ExpertTimes, bytes_per_s, product
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.work import ACTIVATION_BYTES, step_work

# The device and the host that launches its kernels hold each other up where they take about as long.
_CORNER = 5


class ForwardPass:
    """One model's pass through all stages, without the attention that grows with the context."""

    def __init__(self, server: Server, shape: ModelShape, efficiency: Efficiency, queries: int = 1) -> None:
        device, sized = server.device, server.sized
        parallelism, cache_dtype = server.parallelism, sized.settings["kv_cache_dtype"]
        work = step_work(shape, parallelism, sized.dtype, cache_dtype, sized.settings.get("quantization"))
        self.attention = AttentionTimes(
            work, device, efficiency, is_fp8=cache_dtype not in FLOAT_DTYPES, queries=queries
        )
        self.dense = product(work.dense, device, efficiency, of_experts=False)
        self.head = product(work.head, device, efficiency, of_experts=False)
        self.experts = ExpertTimes(work, parallelism, device, efficiency)

        attention_layers = work.parts["attention"] + work.parts["latent"]
        expert_kernels = work.kernels["experts"] + self.experts.product.kernels
        kernels = work.kernels.total() - work.kernels["experts"] + self.dense.kernels
        self.kernels_s = kernels * efficiency.kernel_s + expert_kernels * efficiency.expert_kernel_s
        self.launches_s = kernels * efficiency.launch_s + expert_kernels * efficiency.expert_launch_s
        state_launches_s = work.kernels["state"] * efficiency.state_launch_s
        self.launches_s += state_launches_s + work.side_kernels * efficiency.expert_launch_s
        self.pieces_s = state_launches_s + (attention_layers + work.parts["state"]) * efficiency.piece_s

        hidden_bytes = ACTIVATION_BYTES * shape.hidden_size
        exchanges = (
            links.all_reduce(device, efficiency, parallelism.tensor, work.parts.total(), hidden_bytes),
            links.all_reduce(device, efficiency, parallelism.tensor, work.small_exchanges, 0),
            links.all_reduce(device, efficiency, parallelism.context, 2 * attention_layers, 0),
            links.hand_over(device, efficiency, parallelism.ranks, parallelism.pipeline - 1, 2 * hidden_bytes),
        )
        self.links = links.Exchange(*map(sum, zip(*exchanges, strict=True)))
        ranks = parallelism.expert_ranks if parallelism.data > 1 else 1
        self.dispatch = links.all_reduce(device, efficiency, ranks, work.parts["experts"], hidden_bytes)
        if parallelism.tensor > 1:
            self.launches_s += work.parts.total() * efficiency.launch_s

        self.offloaded_s = sized.host_weights_bytes * parallelism.pipeline / links.host_bytes_per_s(device)
        self._fixed_s = self.kernels_s + self.links.fixed_s + 2 * self.dispatch.fixed_s + self.offloaded_s
        activation_s = work.activation_bytes / (bytes_per_s(device) * efficiency.weight_bandwidth)
        self._token_s = activation_s + self.links.token_s
        self._sampling_s = efficiency.sampling_s
        self._times_s: dict[tuple[float, float, float], float] = {}

    def time_s(self, tokens: float, expert_tokens: float, sampled: float) -> float:
        """`expert_tokens` also counts those of the other data-parallel ranks."""
        if not (time_s := self._times_s.get(sizes := (tokens, expert_tokens, sampled))):
            own_s = self._fixed_s + self.dense.time_s(tokens) + tokens * self._token_s
            experts_s = self.experts.time_s(expert_tokens) + expert_tokens * self.dispatch.token_s
            time_s = own_s + experts_s + self.head.time_s(sampled) + sampled * self._sampling_s
            self._times_s[sizes] = time_s
        return time_s

    @property
    def arithmetic_s(self) -> float:
        """For each token."""
        return self.dense.token_s + self.experts.token_s

    def reading_s(self, tokens: float) -> float:
        return self.dense.read_s + self.head.read_s + self.experts.touched(tokens) * self.experts.product.read_s


class DecodeStep(NamedTuple):
    """Of a number of requests."""

    base_s: float
    context_share: float
    """Of the time to read all their contexts, what falls on the busiest lane."""
    least_s: float
    """What the host takes, however fast the device is."""


class StepCost:
    def __init__(self, server: Server, acceptance_rate: float | None = None) -> None:
        """Without an acceptance rate, nothing is drafted."""
        self.efficiency = combine(server.factors)
        drafting = server.drafting if acceptance_rate is not None else None
        self.drafts = drafting.tokens if drafting else 0
        self.tokens_per_step = 1 + self.drafts * (acceptance_rate or 0)
        self.forward = ForwardPass(server, server.shape, self.efficiency, 1 + self.drafts)
        self._draft = ForwardPass(server, drafting.model, self.efficiency) if drafting and drafting.model else None
        self.attention = self.forward.attention
        self._scheduling, self._lanes = server.scheduling, server.lanes
        self._stages, self._ranks = server.lanes // server.parallelism.data, server.parallelism.data
        self._decode_steps: dict[int, DecodeStep] = {}

    def front_end_s(self, prompt_tokens: int) -> float:
        return self.efficiency.request_s + prompt_tokens * self.efficiency.tokenize_s

    def decode_s(self, requests: int, contexts_s: float) -> float:
        """`contexts_s` is the sum of `attention.decode_s` over the requests."""
        base_s, context_share, least_s = self._decode_steps.get(requests) or self._decode_step(requests)
        time_s = base_s + contexts_s * context_share
        return time_s if time_s > least_s else least_s

    def prefill_s(
        self, tokens: int, attention_s: float, longest: int, decodes: int, contexts_s: float, prompts: float = inf
    ) -> float:
        """A step with so many tokens of prompts. The `longest` and the number of `prompts` that are
        there to be computed say how evenly lanes can share them.
        """
        efficiency, share, own_decodes = self.efficiency, 1.0, decodes
        if self._lanes > 1:
            # A chunk stays in one lane, and a prompt on one rank, whose stages take its chunks in turn.
            chunks = tokens / min(longest, self._scheduling.step_tokens)
            share = 1 / min(self._lanes, chunks, prompts * self._stages)
            own_decodes = ceil(decodes / self._lanes)
            contexts_s *= decodes and own_decodes / decodes
        own_tokens = tokens * share + own_decodes * (1 + self.drafts)
        expert_tokens = max(own_tokens, (tokens + decodes * (1 + self.drafts)) / self._stages)
        device_s = self.forward.time_s(own_tokens, expert_tokens, own_decodes + 1) + attention_s * share + contexts_s
        if self._draft:
            device_s += self._draft.time_s(own_tokens, expert_tokens, 0) + self._drafting_s(own_decodes)
        host_s = efficiency.step_s + own_decodes * efficiency.sequence_s
        has_graph = own_tokens <= self._scheduling.graph_tokens
        launches_s = self.forward.pieces_s if has_graph else self.forward.launches_s
        time_s: float = (device_s**_CORNER + launches_s**_CORNER) ** (1 / _CORNER) + efficiency.prompt_step_s
        return efficiency.prefill_time * (time_s if self._scheduling.overlaps else time_s + host_s)

    def _decode_step(self, requests: int) -> DecodeStep:
        efficiency, own = self.efficiency, ceil(requests / self._lanes)
        tokens = own * (1 + self.drafts)
        expert_tokens = max(tokens, requests * (1 + self.drafts) / self._stages)
        base_s = self.forward.time_s(tokens, expert_tokens, tokens) + self._drafting_s(own)
        host_s = efficiency.step_s + own * efficiency.sequence_s
        least_s = host_s + (self.forward.launches_s if own > self._scheduling.graph_requests else 0)
        if not self._scheduling.overlaps:
            base_s += host_s
        scale = efficiency.decode_time
        step = self._decode_steps[requests] = DecodeStep(scale * base_s, scale * own / requests, scale * least_s)
        return step

    def _drafting_s(self, requests: int) -> float:
        return self.drafts * self._draft.time_s(requests, requests * self._ranks, requests) if self._draft else 0
