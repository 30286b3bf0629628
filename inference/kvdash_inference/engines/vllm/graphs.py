"""What vLLM's CUDA graphs take: each holds its kernels' arguments, and all share a pool."""

from typing import NamedTuple

from kvdash_inference.capacity.layers import Attention, Experts, LatentAttention, Layer, StateMixer
from kvdash_inference.engines.vllm.activations import forward_bytes
from kvdash_inference.engines.vllm.backends import BLACKWELL, HOPPER
from kvdash_inference.engines.vllm.calibration import Calibration
from kvdash_inference.engines.vllm.profiling import ProfilingRun
from kvdash_inference.engines.vllm.weights import stores_mxfp4
from kvdash_inference.hardware.units import MIB

# For the kernels of one attention or MLP in one graph, from starts of 0.19 and of 0.26.
_PART_BYTES, _SMALL_PART_BYTES = MIB // 12, MIB // 16
_POOL_BYTES = 64 * MIB
_ATTENTION_SPLITS = 32
_LONGEST_PREFILL_TOKENS = 8192
# The first runner extrapolates from two graphs of each kind. This is the median of seven logs.
_ESTIMATED_SHARE = 0.88


class Captured(NamedTuple):
    """The largest step of each kind that has a graph, in tokens; 0 where none has."""

    prefill_tokens: int
    decode_tokens: int


def captured_steps(run: ProfilingRun) -> Captured:
    options, decode_tokens = run.options, run.sequences * (1 + run.drafted_tokens)
    if run.eager or options.graph_mode == "NONE":
        return Captured(0, 0)
    is_blackwell = run.generation == BLACKWELL and run.release.has_blackwell_defaults
    # vLLM raises the limit for gpt-oss, the one family that ships in MXFP4.
    usual = min(2 * decode_tokens, 1024 if is_blackwell or stores_mxfp4(run.shape) else 512)
    if is_blackwell and run.release.captures_long_prefills:
        usual = _LONGEST_PREFILL_TOKENS
    largest = min(max(options.graph_sizes, default=options.largest_graph or usual), run.step_tokens)
    return Captured(
        prefill_tokens=0 if options.graph_mode == "FULL_DECODE_ONLY" else largest,
        decode_tokens=min(largest, decode_tokens) if "_" in options.graph_mode else 0,
    )


def graph_bytes(run: ProfilingRun, calibration: Calibration) -> int:
    """For one stage."""
    prefill_tokens, decode_tokens = captured = captured_steps(run)
    if not any(captured):
        return 0
    graphs = _graph_count(run, prefill_tokens) + _graph_count(run, decode_tokens)
    if run.lora:
        graphs *= 2  # with adapters and without
    layers = run.shape.distinct_layers
    parts = [_parts(run, layer) for layer in layers]
    stage_parts = sum(parts[place] for place in run.shape.layer_order) // run.parallelism.pipeline
    stage_parts += sum(_parts(run, layer) for layer in run.drafter.layers) // 2 if run.drafter else 0
    part_bytes = _SMALL_PART_BYTES if run.release.has_small_graphs else _PART_BYTES
    pool_bytes = forward_bytes(run, max(captured), calibration) + decode_tokens * _split_bytes(run)
    return graphs * stage_parts * part_bytes + _POOL_BYTES + pool_bytes


def deducted_graph_bytes(run: ProfilingRun, captured_bytes: int) -> int:
    """What vLLM takes out of the cache's budget for them."""
    if run.is_extensible:
        return captured_bytes
    if run.device.is_rocm and not run.release.estimates_rocm_graphs:
        return 0
    if not (run.options.estimates_graphs and run.release.deducts_graphs(second_runner=run.second_runner)):
        return 0
    return captured_bytes if run.second_runner else int(captured_bytes * _ESTIMATED_SHARE)


def _parts(run: ProfilingRun, layer: Layer) -> int:
    """A layer's kernels, in multiples of those of one attention or one MLP."""
    mixer_parts = 2 if isinstance(layer.mixer, StateMixer) else int(layer.mixer is not None)
    if not isinstance(experts := layer.feed_forward, Experts):
        return mixer_parts + (experts is not None)
    # A shared expert runs on a second stream, and MXFP4's routing takes many small kernels.
    return mixer_parts + (3 if experts.shared_width or stores_mxfp4(run.shape) else 1)


def _graph_count(run: ProfilingRun, largest: int) -> int:
    """The sizes are 1, 2 and 4, then steps of 8 up to 256, then steps of 16."""
    if sizes := run.options.graph_sizes:
        return sum(size <= largest for size in sizes)
    if run.generation == BLACKWELL and run.release.captures_long_prefills and not run.options.largest_graph:
        largest = min(largest, 512)  # its steps widen, so that it has no more graphs than that
    return min(3, largest.bit_length()) + min(largest, 256) // 8 + max(0, largest - 256) // 16


def _split_bytes(run: ProfilingRun) -> int:
    """On Hopper, FlashAttention 3 keeps a float32 output for each split of each sequence."""
    is_flash_attention = (run.options.attention_backend or "FLASH_ATTN").startswith("FLASH_ATTN")
    if run.generation == HOPPER and is_flash_attention:
        for mixer in run.shape.mixers:
            if isinstance(mixer, Attention | LatentAttention):
                width = mixer.heads * (mixer.head_dim if isinstance(mixer, Attention) else mixer.kv_rank)
                return width // run.parallelism.tensor * _ATTENTION_SPLITS * 4
    return 0
