"""A step's work in seconds: bytes and operations over the rates that kernels reach on a card."""

from collections import defaultdict
from math import hypot, inf, log, sqrt
from typing import NamedTuple

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.rounding import round_up
from kvdash_inference.hardware.device import Device
from kvdash_inference.speed.efficiency import Efficiency
from kvdash_inference.speed.work import Matrices, StepWork

# Experts are padded to whole tiles. The last tile of an expert's tokens is on average half empty,
# and kernels take smaller tiles for few tokens.
_TILE_WIDTH, _TILE_INPUTS = 128, 256
_PADDING_TOKENS, _PADDING_TIMES = 32, 4
# Without tensor cores.
_FLOAT32_SHARE = 1 / 16
# A scan decays, updates and reads each element of the state, which has four bytes.
_SCAN_OPERATIONS_PER_BYTE = 1.5


class Product(NamedTuple):
    """Matrices that a batch is multiplied by."""

    read_s: float
    token_s: float
    kernels: float

    def time_s(self, tokens: float) -> float:
        """Reading and arithmetic overlap, but not wholly where they take about as long."""
        return hypot(self.read_s, tokens * self.token_s)


def product(all_matrices: list[Matrices], device: Device, efficiency: Efficiency, *, of_experts: bool) -> Product:
    bandwidth = efficiency.expert_bandwidth if of_experts else efficiency.weight_bandwidth
    compute = efficiency.expert_compute if of_experts else efficiency.dense_compute
    if of_experts and any(each.format != "plain" for each in all_matrices):
        compute *= efficiency.quantized_expert_compute
    native_tflops = {
        "plain": device.tflops,
        "float32": (device.tflops or 0) * _FLOAT32_SHARE,
        "block_fp8": device.fp8_tflops and device.fp8_tflops * efficiency.fp8_compute * efficiency.block_compute,
        "fp8": device.fp8_tflops and device.fp8_tflops * efficiency.fp8_compute,
        "nvfp4": device.fp4_tflops and device.fp4_tflops * efficiency.fp4_compute,
        # Its activations have eight bits.
        "mxfp4": device.fp4_tflops and device.fp8_tflops and device.fp8_tflops * efficiency.fp8_compute,
    }
    read_s = token_s = kernels = 0.0
    for matrices in all_matrices:
        tflops = native_tflops.get(matrices.format)
        share = bandwidth if tflops else bandwidth * efficiency.unpacking_bandwidth
        if tflops and matrices.format == "nvfp4" and not of_experts:
            share *= efficiency.fp4_bandwidth
        read_s += matrices.size_bytes / (bytes_per_s(device) * share)
        rate = 1e12 * tflops if tflops else operations_per_s(device) * efficiency.unpacking_compute
        token_s += matrices.operations / (rate * compute)
        # Activations are quantised before each product, about half of them by a kernel of their own.
        kernels += matrices.kernels * (1.5 if tflops and "fp" in matrices.format else 1)
    return Product(read_s, token_s, kernels)


class ExpertTimes:
    """Routed experts on the rank that has the most to do."""

    def __init__(self, work: StepWork, parallelism: Parallelism, device: Device, efficiency: Efficiency) -> None:
        ranks = parallelism.expert_ranks if parallelism.expert else 1
        # The largest of so many draws lies about this many deviations above their mean.
        deviations = sqrt(log(ranks))
        read_s, token_s, kernels = product(work.experts, device, efficiency, of_experts=True)
        width, inputs = work.expert_shape
        padding = round_up(width, _TILE_WIDTH) / width * round_up(inputs, _TILE_INPUTS) / inputs
        token_s *= (1 + efficiency.half_rate_width / width) * (1 + deviations * efficiency.expert_imbalance)
        self.product = Product(read_s * padding, token_s * padding, kernels)
        self._routed_s = work.routed_bytes / (bytes_per_s(device) * efficiency.weight_bandwidth)
        self._spread = efficiency.routing_spread
        self._chance = work.routing.active / work.routing.count if work.routing else 0
        self._unevenness = deviations * sqrt(ranks / work.routing.count) if work.routing else 0
        self.token_s = self._chance * self.product.token_s

    def touched(self, tokens: float) -> float:
        """The share of the rank's experts that some token goes to."""
        share: float = 1 - (1 - self._chance) ** (tokens**self._spread)
        return min(1, share + self._unevenness * sqrt(share * (1 - share)))

    def time_s(self, tokens: float) -> float:
        if not self._chance:
            return 0
        read_s, token_s, _ = self.product
        touched = self.touched(tokens)
        rows = tokens * self._chance + touched * min(_PADDING_TOKENS, _PADDING_TIMES * tokens * self._chance)
        return hypot(touched * read_s, rows * token_s) + tokens * self._routed_s


class AttentionTimes:
    """What grows with a request's context, and recurrent state."""

    def __init__(self, work: StepWork, device: Device, efficiency: Efficiency, *, is_fp8: bool, queries: int) -> None:
        """`queries` are the tokens of one request in a decode step: more than one with drafts."""
        reading = bytes_per_s(device) * efficiency.cache_bandwidth
        computing = operations_per_s(device)
        self._state_s = 2 * work.state_bytes / reading
        self._scan_s = work.state_bytes * _SCAN_OPERATIONS_PER_BYTE / (computing * efficiency.scan_compute)
        reading *= efficiency.fp8_cache_bandwidth if is_fp8 else 1
        decode_s: dict[float, float] = defaultdict(float)
        prefill_s: dict[float, float] = defaultdict(float)
        for span in work.spans:
            decode_compute_s = queries * span.decode_operations / (computing * efficiency.attention_compute)
            decode_s[span.reach_tokens] += hypot(span.size_bytes / reading, decode_compute_s)
            share = efficiency.attention_compute * (efficiency.latent_compute if span.is_latent else 1)
            prefill_s[span.reach_tokens] += span.prefill_operations / (computing * share)
        self._token_s, self._pair_s = decode_s.pop(inf, 0.0), prefill_s.pop(inf, 0.0)
        self._windows = [(reach, decode_s[reach], prefill_s[reach]) for reach in decode_s]

    def decode_s(self, context_tokens: float) -> float:
        """One request's part of a decode step."""
        time_s = self._state_s + self._token_s * context_tokens
        for reach, token_s, _ in self._windows:
            time_s += token_s * (reach if reach < context_tokens else context_tokens)
        return time_s

    def prefill_s(self, tokens: float) -> float:
        """For the first so many tokens of a prompt. A chunk takes the difference of two."""
        time_s = tokens * (self._scan_s + self._pair_s * tokens / 2)
        for reach, _, pair_s in self._windows:
            read = reach if reach < tokens else tokens
            time_s += pair_s * read * (tokens - read / 2)
        return time_s


def bytes_per_s(device: Device) -> float:
    return 1e9 * (device.bandwidth_gb_s or 0)


def operations_per_s(device: Device) -> float:
    return 1e12 * (device.tflops or 0)
