"""What a rank of SGLang holds before it sizes its pools: weights, tables, LoRA slots and a draft."""

from collections import defaultdict
from dataclasses import replace
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from kvdash_inference.capacity.drafting import drafter_bytes
from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Experts, Layer, Mlp
from kvdash_inference.capacity.lora import LoraSlots
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.quantization import effective_quantization
from kvdash_inference.capacity.rounding import round_up
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.tensors import layer_tensors
from kvdash_inference.capacity.weights import Loading, for_each_layer, rotary_bytes, stage_weights, tensor_bytes
from kvdash_inference.engines.sglang.backends import BLACKWELL, HOPPER, generation
from kvdash_inference.engines.sglang.config import SglangConfig
from kvdash_inference.engines.sglang.versions import SglangRelease
from kvdash_inference.hardware.device import Device

_MARLIN_TILE, _TILE, _WIDE_TILE = 64, 128, 256
# It gives their experts of 8 or 16 bits to TensorRT-LLM's kernels.
_TILED_ON_BLACKWELL = ("qwen3_moe", "qwen3_vl_moe_text", "qwen3_next", "qwen3_5_moe_text", "glm4_moe")
_ALWAYS_COPIED_TOWERS = ("KimiK3ForConditionalGeneration",)
# 32 weights of 4 bits share a scale of 32 bits, instead of 8.
_WIDE_SCALES_GROWTH = (4 + 32 / 32) / (4 + 8 / 32)
_FP4_KERNELS = ("marlin", "flashinfer_mxfp4", "humming")
# For plain and for compressed positions, each as cosines and sines and as complex numbers.
_COMPRESSED_ROTARY_TABLES = 4


class RankWeights(NamedTuple):
    layers: range
    total_bytes: int
    movable_bytes: int
    """Those that `cpu_offload_gb` can move."""


class _Split(NamedTuple):
    """All that the model's own weights depend on."""

    shape: ModelShape
    parallelism: Parallelism
    dtype: str
    quantization: str | None
    loading: Loading
    copies_dense_mlp: bool
    splits_head_as_attention: bool
    slices: int
    """Into how many parts each expert is cut."""
    has_wide_scales: bool
    release: SglangRelease
    device: Device


def stage_layers(layer_count: int, pp: int) -> list[range]:
    """The last stages take the remainder."""
    each, remainder = divmod(layer_count, pp)
    counts = [each + (stage >= pp - remainder) for stage in range(pp)]
    return [range(start, stop) for start, stop in pairwise(accumulate(counts, initial=0))]


def loaded_weights(config: SglangConfig) -> list[RankWeights]:
    """For a rank of each stage."""
    settings, options = config.settings, config.options
    copies_tower = options.copies_tower or config.shape.architecture in _ALWAYS_COPIED_TOWERS
    tower = "none" if settings.language_model_only else "copied" if copies_tower else "split"
    loading = Loading(tower, True, options.redundant_experts, config.copies_shared_experts)  # type: ignore[arg-type]
    # Data parallelism makes whole copies, which share no experts.
    parallelism = config.parallelism._replace(data=1, context=1)
    split = _Split(
        config.shape,
        parallelism,
        settings.dtype,
        settings.quantization,
        loading,
        options.copies_dense_mlp,
        options.splits_head_as_attention,
        config.expert_slices,
        _has_wide_scales(config),
        config.release,
        config.device,
    )
    stages = list(_model_weights(split))
    if settings.enable_lora and settings.max_lora_rank:
        slots = [lora_bytes(config, settings.max_lora_rank, stage.layers) for stage in stages]
        stages = [
            stage._replace(total_bytes=stage.total_bytes + size) for stage, size in zip(stages, slots, strict=True)
        ]
    if not config.release.reserves_for_drafts:
        stages[-1] = stages[-1]._replace(total_bytes=stages[-1].total_bytes + draft_bytes(config, loading))
    return stages


def draft_bytes(config: SglangConfig, loading: Loading = Loading()) -> int:  # noqa: B008 (immutable)
    if (drafter := config.drafter) is None:
        return 0
    settings, parallelism = config.settings, config.parallelism
    # To the draft, attention groups are copies that share their experts.
    split = Parallelism(config.attention_ranks, data=parallelism.attention_data, expert=parallelism.expert)
    size_bytes = drafter_bytes(drafter, config.shape, split, settings.dtype, settings.quantization, loading)
    if drafter.method != "draft_model":
        # A head builds an embedding and an output layer, and swaps them for the model's only later.
        table_bytes = _table_bytes(config.shape, settings.dtype)
        size_bytes += table_bytes // config.attention_ranks
        size_bytes += table_bytes // parallelism.tensor * (drafter.method != "eagle3")
    return size_bytes + _rotary_bytes(drafter.shape) * (drafter.method != "mtp")


def lora_bytes(config: SglangConfig, rank: int, layers: range) -> int:
    shape, modules, tp = config.shape, config.options.lora_modules, config.parallelism.tensor
    named = None if modules is None or "all" in modules else modules
    slots = LoraSlots(config.settings.max_loras or 1, rank, named, has_embeddings=True)
    experts = Loading().experts(config.parallelism._replace(data=1))
    elements = for_each_layer(shape, lambda layer: slots.layer_elements(layer, shape.hidden_size, tp, experts))
    ends = slots.embedding_elements(shape, tp, first=layers.start == 0, last=layers.stop == len(shape.layers))
    return (sum(elements[layers.start : layers.stop]) + ends) * DTYPE_BYTES[config.settings.dtype]


@lru_cache(maxsize=4096)
def _model_weights(split: _Split) -> tuple[RankWeights, ...]:
    shape, parallelism = split.shape, split.parallelism._replace(attention_data=1)
    stages = stage_weights(shape, parallelism, split.dtype, split.quantization, split.loading)
    added = _added_to_layers(split)
    stored = [size for stage in stages for size in stage.layer_bytes]
    layer_bytes = [size + more for size, more in zip(stored, added, strict=True)]
    found = []
    for stage, layers in zip(stages, stage_layers(len(shape.layers), parallelism.pipeline), strict=True):
        movable_bytes = sum(layer_bytes[layers.start : layers.stop])
        fixed_bytes = stage.other_bytes + _rotary_bytes(shape) + _vocabulary_copies_bytes(split, layers)
        found.append(RankWeights(layers, movable_bytes + fixed_bytes, movable_bytes))
    return tuple(found)


def _added_to_layers(split: _Split) -> list[int]:
    """A checkpoint may leave some matrices of some layers unquantised."""
    shape, scheme = split.shape, effective_quantization(split.shape, split.quantization)
    skipped: defaultdict[int, frozenset[str]] = defaultdict(frozenset)
    for index, role in scheme.skipped_in_layers if scheme else ():
        skipped[index] |= {role}
    added = cache(lambda place, roles: _added_bytes(split, shape.distinct_layers[place], roles))
    return [added(place, skipped[index]) for index, place in enumerate(shape.layer_order)]


def _added_bytes(split: _Split, layer: Layer, unquantised: frozenset[str]) -> int:
    """Beside a layer's even share: what fewer ranks divide, and latent attention's second copy."""
    scheme, tp = effective_quantization(split.shape, split.quantization), split.parallelism.tensor
    attention_ranks = tp // split.parallelism.attention_data

    def size_bytes(part: Layer, ranks: int, role: str | None = None) -> int:
        tensors = layer_tensors(part, split.shape.hidden_size, ranks)
        return tensor_bytes((each for each in tensors if role in (None, each.role)), split.dtype, scheme, unquantised)

    mixer, mlp = replace(layer, feed_forward=None), replace(layer, mixer=None)
    added_bytes = size_bytes(mixer, attention_ranks) - size_bytes(mixer, tp)
    if split.copies_dense_mlp and isinstance(layer.feed_forward, Mlp):
        added_bytes += size_bytes(mlp, 1) - size_bytes(mlp, tp)
    if isinstance(part := layer.feed_forward, Experts):
        added_bytes += int(size_bytes(mlp, tp, "experts") * (_expert_growth(split, part) - 1))
    if split.device.is_rocm and split.shape.has_compression:
        added_bytes += rotary_bytes(split.shape, split.dtype)  # every layer has a table of its own
    return added_bytes + size_bytes(mixer, attention_ranks, "expansion")


def _has_wide_scales(config: SglangConfig) -> bool:
    """DeepSeek V4's scales are made in float32. Only some kernels for its experts narrow them."""
    options, card = config.options, generation(config.device)
    if not config.shape.has_compression or config.device.is_rocm or options.expert_kernels in _FP4_KERNELS:
        return False
    if options.all_to_all == "deepep":
        return card != BLACKWELL
    return not (options.expert_kernels == "auto" and config.release.picks_fp4_kernels and card >= HOPPER)


def _expert_growth(split: _Split, experts: Experts) -> float:
    """Some kernels work on whole tiles, to which each rank's part of an expert is padded."""
    shape, scheme = split.shape, effective_quantization(split.shape, split.quantization)
    width, hidden = experts.width // split.slices, experts.latent_width or shape.hidden_size
    if scheme is None or scheme.bits == 8:
        is_tiled = shape.family in _TILED_ON_BLACKWELL and (scheme is None or scheme.method == "fp8")
        is_padded = bool(scheme) if split.device.is_rocm else is_tiled and generation(split.device) == BLACKWELL
        return round_up(width, _TILE) / width if is_padded else 1
    is_hopper = generation(split.device) == HOPPER
    is_native = scheme.method == "mxfp4" and (split.release.is_first_major or not is_hopper)
    if is_native or (("format", "mxfp4-pack-quantized") in scheme.variants and not is_hopper):
        padded = round_up(width, _WIDE_TILE if split.device.is_rocm else _TILE) * round_up(hidden, _WIDE_TILE)
        return padded / (width * hidden)
    growth = round_up(width, _MARLIN_TILE) / width
    return growth * (_WIDE_SCALES_GROWTH if split.has_wide_scales else 1)


def _vocabulary_copies_bytes(split: _Split, layers: range) -> int:
    """Under data-parallel attention, only a group's ranks divide the embedding."""
    shape, parallelism = split.shape, split.parallelism
    is_first, is_last = layers.start == 0, layers.stop == len(shape.layers)
    shares = (is_first + (is_last and split.splits_head_as_attention)) * (parallelism.attention_data - 1)
    # Qwen's code alone leaves the output layer out of the other stages.
    shares += not (is_last or shape.family.startswith("qwen"))
    if shape.family in ("gemma3_text", "gemma4_text"):
        shares = parallelism.tensor - 1  # every rank holds the whole embedding
    return shares * _table_bytes(shape, split.dtype) // parallelism.tensor


def _table_bytes(shape: ModelShape, dtype: str) -> int:
    return shape.vocab_size * shape.hidden_size * DTYPE_BYTES[dtype]


@lru_cache(maxsize=256)
def _rotary_bytes(shape: ModelShape) -> int:
    """In float32, with no room for a video's positions, and unscaled where layers differ in it."""
    if (rope := shape.rope) is None:
        return 0
    rope = replace(rope, multimodal=False, kind="default" if rope.tables > 1 else rope.kind)
    tables = _COMPRESSED_ROTARY_TABLES if shape.has_compression else 1
    return tables * rotary_bytes(replace(shape, rope=rope), "float32")
