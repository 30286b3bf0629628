"""What vLLM logs as weights: the checkpoint's share, with the tables and padding of loading."""

from functools import lru_cache
from operator import add

from kvdash_inference.capacity.drafting import drafter_bytes
from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Attention, Experts, Layer
from kvdash_inference.capacity.quantization import effective_quantization
from kvdash_inference.capacity.rounding import round_up
from kvdash_inference.capacity.shape import ModelShape, Quantization
from kvdash_inference.capacity.tensors import ExpertSplit, Tensor, layer_tensors
from kvdash_inference.capacity.weights import for_each_layer, rotary_bytes, stage_weights
from kvdash_inference.engines.vllm.backends import BLACKWELL, HOPPER
from kvdash_inference.engines.vllm.profiling import ProfilingRun
from kvdash_inference.hardware.units import MIB

# MXFP4 kernels work on whole tiles. A weight is 4 bits, and 32 of them share a scale of 8.
_MXFP4_HIDDEN_TILE, _MXFP4_WIDTH_TILE, _ROCM_MXFP4_WIDTH_TILE = 256, 128, 256
_MXFP4_BYTES_PER_WEIGHT = (4 + 8 / 32) / 8
# torch gives a large tensor a segment of its own,
# and counts the segment's rest too unless that is worth splitting off.
_LARGE_TENSOR_BYTES, _SEGMENT_STEP_BYTES, _UNSPLIT_REST_BYTES = 10 * MIB, 2 * MIB, MIB
# Choosing a kernel for latent attention imports FlashInfer's, which allocates this on import.
_LATENT_KERNEL_BYTES = 128 * MIB
_ROCM_ROW_PADDING_BYTES = 256
# Blackwell's kernel for experts lacks Gemma's GELU, and routing by a softmax that is not renormalised.
_UNFIT_FOR_BLACKWELL_EXPERTS = ("gemma", "deepseek_v2", "qwen2_moe", "olmoe", "phimoe")


def loaded_weights(run: ProfilingRun) -> list[tuple[int, int]]:
    """For a rank of each stage: its bytes, and those among them that `cpu_offload_gb` can move."""
    shape, parallelism, dtype = run.shape, run.parallelism, run.dtype
    added = _added_by_layer(shape, parallelism.tensor, run.experts, _expert_tile(run), dtype, run.quantization)
    if run.device.is_rocm:
        added = list(map(add, added, _rocm_padding_by_layer(run)))
    fixed_bytes = table_bytes(run) if run.release.tables_are_weights else 0
    stages = []
    for stage in stage_weights(shape, parallelism, dtype, run.quantization, run.loading):
        layer_bytes = sum(stage.layer_bytes) + sum(added[stage.layers.start : stage.layers.stop])
        other_bytes = stage.other_bytes + fixed_bytes + _lora_bytes(run, stage.layers)
        if run.drafter and stage.layers.stop == len(shape.layers):
            other_bytes += drafter_bytes(run.drafter, shape, parallelism, dtype, run.quantization, run.loading)
        stages.append((layer_bytes + other_bytes, layer_bytes))
    return stages


def table_bytes(run: ProfilingRun) -> int:
    """What loading allocates on every stage that is no part of the checkpoint."""
    has_latent_kernel = run.shape.has_latent and not run.device.is_rocm
    return rotary_bytes(run.shape, run.dtype) + has_latent_kernel * _LATENT_KERNEL_BYTES


def _expert_tile(run: ProfilingRun) -> int:
    """The experts' kernels pad a rank's share of the width to a multiple of this."""
    if stores_mxfp4(run.shape):
        return _ROCM_MXFP4_WIDTH_TILE if run.device.is_rocm else _MXFP4_WIDTH_TILE
    if run.lora:
        return 1  # Triton's kernel takes any width that the others would pad
    if run.generation == BLACKWELL and run.release.pads_blackwell_experts:
        is_unfit = run.shape.family.startswith(_UNFIT_FOR_BLACKWELL_EXPERTS) or run.options.balances_experts
        return 1 if is_unfit else 128
    return 32 if run.generation == HOPPER and run.release.pads_hopper_experts else 1


def _rocm_padding_by_layer(run: ProfilingRun) -> list[int]:
    """Triton's kernels for experts of 16 bits are faster where rows do not start 512 bytes apart."""
    shape, options = run.shape, run.options
    is_padded = options.pads_rocm_experts and not (options.uses_aiter or options.balances_experts)
    if not is_padded or effective_quantization(shape, run.quantization):
        return [0] * len(shape.layers)

    def padding_bytes(layer: Layer) -> int:
        tensors = layer_tensors(layer, shape.hidden_size, run.parallelism.tensor, run.experts)
        padded = (each for each in tensors if each.role == "experts" and each.columns * run.element_bytes % 512 == 0)
        return sum(each.rows * each.copies for each in padded) * _ROCM_ROW_PADDING_BYTES

    return for_each_layer(shape, padding_bytes)


def _lora_bytes(run: ProfilingRun, layers: range) -> int:
    shape, slots, tp = run.shape, run.lora, run.parallelism.tensor
    if slots is None:
        return 0
    by_layer = for_each_layer(shape, lambda layer: slots.layer_elements(layer, shape.hidden_size, tp, run.experts))
    is_first, is_last = layers.start == 0, layers.stop == len(shape.layers)
    elements = sum(by_layer[layers.start : layers.stop])
    elements += slots.embedding_elements(shape, tp, first=is_first, last=is_last)
    return elements * DTYPE_BYTES.get(run.options.lora_dtype, run.element_bytes)


def stores_mxfp4(shape: ModelShape) -> bool:
    return shape.quantization is not None and shape.quantization.method == "mxfp4"


@lru_cache(maxsize=1024)
def _added_by_layer(
    shape: ModelShape, tp: int, split: ExpertSplit, tile: int, dtype: str, quantization: str | None
) -> list[int]:
    scheme = effective_quantization(shape, quantization)

    bits = scheme.bits if scheme and "attention" not in scheme.skipped else 8 * DTYPE_BYTES[dtype]

    def added_bytes(layer: Layer) -> int:
        tensors = layer_tensors(layer, shape.hidden_size, tp, split)
        padding_bytes = sum(_added_bytes(each, dtype, scheme) for each in tensors)
        if isinstance(experts := layer.feed_forward, Experts) and stores_mxfp4(shape):
            elements = _padding_elements(shape, experts, split, _MXFP4_HIDDEN_TILE, tile)
            padding_bytes += int(elements * _MXFP4_BYTES_PER_WEIGHT)
        elif isinstance(experts, Experts) and scheme is None:
            padding_bytes += _padding_elements(shape, experts, split, 1, tile) * DTYPE_BYTES[dtype]
        return padding_bytes + _copied_key_elements(layer, shape.hidden_size, tp) * bits // 8

    return for_each_layer(shape, added_bytes)


def _added_bytes(tensor: Tensor, dtype: str, scheme: Quantization | None) -> int:
    whole_bytes = tensor.elements * DTYPE_BYTES[dtype]
    if scheme is None or tensor.role == "plain" or tensor.role in scheme.skipped:
        return _segment_rest_bytes(whole_bytes)
    # Latent attention multiplies by its expansion in 16 bits, so it keeps an unquantised copy.
    copy_bytes = whole_bytes if tensor.role == "expansion" else 0
    return _segment_rest_bytes(tensor.elements * scheme.bits // 8) + copy_bytes


def _copied_key_elements(layer: Layer, hidden_size: int, tp: int) -> int:
    """Where keys are values, vLLM loads their matrix twice."""
    if isinstance(mixer := layer.caching_mixer, Attention) and mixer.keys_are_values:
        return mixer.rank_kv_heads(tp) * mixer.head_dim * hidden_size
    return 0


def _segment_rest_bytes(size_bytes: int) -> int:
    rest_bytes = -size_bytes % _SEGMENT_STEP_BYTES
    is_counted = size_bytes >= _LARGE_TENSOR_BYTES and rest_bytes <= _UNSPLIT_REST_BYTES
    return rest_bytes if is_counted else 0


def _padding_elements(
    shape: ModelShape, experts: Experts, split: ExpertSplit, hidden_tile: int, width_tile: int
) -> int:
    hidden, width = experts.latent_width or shape.hidden_size, split.width(experts)
    padded = round_up(hidden, hidden_tile) * round_up(width, width_tile)
    return split.count(experts) * (2 + experts.gated) * (padded - hidden * width)
