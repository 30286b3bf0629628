"""How near real kernels come to a card's nominal rates, and what they cost beside their work.

`python -m benchmarks.latency --refit` prints these constants, and the factors of each engine.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kvdash_inference.hardware.device import Device


class Efficiency(NamedTuple):
    """The defaults are those of a current vLLM on a Hopper card. Other NVIDIA cards are taken to be alike."""

    weight_bandwidth: float = 0.88
    expert_bandwidth: float = 0.92
    cache_bandwidth: float = 0.87
    """Shares of the nominal bandwidth, for dense weights and activations, experts and the cache."""
    fp8_cache_bandwidth: float = 0.66
    fp4_bandwidth: float = 0.79
    unpacking_bandwidth: float = 0.73
    """What is left of those for an FP8 cache, dense FP4 weights, and weights unpacked to 16 bits."""

    dense_compute: float = 0.72
    expert_compute: float = 0.57
    attention_compute: float = 0.62
    """Shares of the nominal 16-bit arithmetic, for matrix products and for a prompt's attention."""
    fp8_compute: float = 0.8
    fp4_compute: float = 0.67
    unpacking_compute: float = 0.69
    """What is left of those shares at the card's FP8 and FP4 rates, and when unpacking."""
    block_compute: float = 0.71
    quantized_expert_compute: float = 0.7
    latent_compute: float = 1
    """What is left again for FP8 in scaled blocks, for quantised experts, and for MLA."""
    half_rate_width: float = 145
    """The width at which a rank's part of an expert multiplies at half the rate of a wide one."""
    expert_imbalance: float = 0.26
    """Under expert parallelism, how much more than its share of tokens a rank typically gets."""
    scan_compute: float = 0.03
    """The share of the arithmetic at which a recurrent layer scans a prompt."""
    routing_spread: float = 0.95
    """A batch of n tokens touches the experts that n to this power would by chance."""

    kernel_s: float = 3.3e-6
    expert_kernel_s: float = 3.3e-6
    """What a kernel takes on the device however little it does, in dense parts and in experts."""
    launch_s: float = 40e-6
    expert_launch_s: float = 69e-6
    state_launch_s: float = 66e-6
    """What the host takes to launch one outside a CUDA graph."""
    piece_s: float = 0.51e-3
    """What it takes for a layer where graphs hold only the pieces between attentions."""
    collective_s: float = 7.5e-6
    """For each doubling of the ranks that take part."""
    link_bandwidth: float = 0.55

    step_s: float = 0.57e-3
    sequence_s: float = 7.9e-6
    """The host's work for a step, and for each request in it, unless steps overlap."""
    prompt_step_s: float = 1.9e-3
    """What the host adds to a step with a prompt in it, even when steps overlap."""
    sampling_s: float = 3e-6
    """The device's work for each token that it draws."""
    request_s: float = 1.1e-3
    tokenize_s: float = 1.1e-6
    """The front end's work for a request, and for each token of its prompt."""

    decode_time: float = 1
    prefill_time: float = 1
    """Multiply whole steps, for a range or to follow a measurement."""
    first_token_time: float = 1
    """Multiplies TTFT, for what a measurement saw beside the steps: the network, say."""


class Factors(NamedTuple):
    """How a generation of cards, an engine or a measurement differs from the defaults."""

    name: str
    values: Mapping[str, float]
    """By field of `Efficiency`."""


def combine(tables: Iterable[Factors]) -> Efficiency:
    values = Efficiency()._asdict()
    for table in tables:
        for name, factor in table.values.items():
            values[name] *= factor
    return Efficiency(**values)


_GENERATIONS = {
    "Hopper": Factors("Hopper", {}),
    "Blackwell": Factors(
        "Blackwell",
        {
            "weight_bandwidth": 0.88,
            "expert_bandwidth": 0.9,
            "fp8_cache_bandwidth": 1.23,
            "unpacking_bandwidth": 0.76,
            "dense_compute": 0.81,
            "attention_compute": 0.79,
            "unpacking_compute": 0.55,
            "block_compute": 0.76,
            "kernel_s": 0.86,
            "launch_s": 1.25,
            "link_bandwidth": 0.67,
        },
    ),
    "CDNA": Factors(
        "CDNA",
        {
            "weight_bandwidth": 0.73,
            "expert_bandwidth": 0.73,
            "cache_bandwidth": 0.71,
            "dense_compute": 0.7,
            "expert_compute": 0.57,
            "attention_compute": 0.49,
            "kernel_s": 1.46,
            "expert_kernel_s": 1.28,
            "collective_s": 1.29,
        },
    ),
    # Not fitted. A step is one compiled call, and int8 weights cost nothing to unpack.
    "CPU": Factors(
        "CPU",
        {
            "launch_s": 0,
            "expert_launch_s": 0,
            "state_launch_s": 0,
            "piece_s": 0,
            "cache_bandwidth": 0.7,
            "unpacking_bandwidth": 1.35,
            "unpacking_compute": 1.4,
        },
    ),
}


def card_factors(device: Device) -> Factors:
    if device.is_rocm:
        return _GENERATIONS["CDNA"]
    if device.is_cpu:
        return _GENERATIONS["CPU"]
    return _GENERATIONS["Blackwell" if device.capability and device.capability[0] == 10 else "Hopper"]
