"""What vLLM's kernels ask of a card, and of the way that a model is split."""

from collections.abc import Iterator
from functools import lru_cache

from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.layers import Attention, Experts
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.rounding import round_up
from kvdash_inference.capacity.setting_values import FLOAT_DTYPES
from kvdash_inference.capacity.shape import ModelShape, Quantization
from kvdash_inference.capacity.tensors import Role
from kvdash_inference.capacity.weights import VOCABULARY_STEP
from kvdash_inference.engines.vllm.cache_formats import NVFP4
from kvdash_inference.engines.vllm.versions import Release
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Capability, Device

_TURING, _AMPERE, _ADA, _BLACKWELL = (7, 5), (8, 0), (8, 9), (10, 0)
_OLDEST_CARD_BY_METHOD = {
    **dict.fromkeys(("awq", "fp8", "nvfp4", "compressed-tensors"), _TURING),
    **dict.fromkeys(("mxfp4", "fbgemm_fp8"), _AMPERE),
}
_HALF_DTYPES = ("bfloat16", "float16")
_DTYPES_BY_METHOD: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("awq", "gptq", "fp8", "fbgemm_fp8", "modelopt", "nvfp4"), _HALF_DTYPES),
    "mxfp4": ("bfloat16",),
}
_WIDEST_FLASHINFER_HEAD = 256


def require_kernels(shape: ModelShape, settings: EngineSettings, device: Device, release: Release) -> None:
    method = _method(shape, settings)
    oldest_cards = _OLDEST_CARD_BY_METHOD | {"modelopt": release.oldest_card_for_modelopt}
    oldest = oldest_cards.get(method)
    if oldest and device.capability and device.capability < oldest:
        raise InputError(
            f"vLLM's {method} kernels {_need(oldest, device)} Use a newer card, or another checkpoint.",
            field="hardware.gpu",
        )
    if settings.kv_cache_dtype not in FLOAT_DTYPES:
        _require_cache_kernels(shape, settings, device, release)
    vocabulary, tp = round_up(shape.vocab_size, VOCABULARY_STEP), settings.tensor_parallel_size
    if vocabulary % tp:
        raise InputError(
            f"tensor_parallel_size {tp} does not divide the vocabulary, which vLLM pads to "
            f"{vocabulary:,}. Use a power of two, or spread the layers with "
            "pipeline_parallel_size.",
            field="tensor_parallel_size",
        )


def require_dtypes(shape: ModelShape, settings: EngineSettings, asked_cache: str | None, release: Release) -> None:
    dtype, method = settings.dtype, _method(shape, settings)
    if dtype not in (taken := _DTYPES_BY_METHOD.get(method, (dtype,))):
        message = f"vLLM's {method} kernels do not compute in {dtype}. Set dtype to {' or '.join(taken)}."
        raise InputError(message, field="dtype")
    if asked_cache in _HALF_DTYPES and asked_cache != dtype and release.needs_matching_cache:
        message = f"vLLM cannot keep the cache in {asked_cache} for a model that runs in {dtype}."
        raise InputError(f"{message} Leave kv_cache_dtype out.", field="kv_cache_dtype")


def _method(shape: ModelShape, settings: EngineSettings) -> str:
    return shape.quantization.method if shape.quantization else (settings.quantization or "").removesuffix("_marlin")


def _require_cache_kernels(shape: ModelShape, settings: EngineSettings, device: Device, release: Release) -> None:
    cache_dtype = settings.kv_cache_dtype
    oldest = _oldest_card_for_cache(shape, cache_dtype, release)
    if oldest and device.capability and device.capability < oldest:
        raise InputError(
            f"For a cache in {cache_dtype} of this model, vLLM's kernels {_need(oldest, device)} "
            f"Set kv_cache_dtype to {settings.dtype}, or use a newer card.",
            field="kv_cache_dtype",
        )
    obstacle = "AMD's cards" if device.is_rocm and cache_dtype in NVFP4 else _cache_obstacle(shape, settings)
    if obstacle:
        message = f"vLLM cannot keep the cache in {cache_dtype} with {obstacle}."
        raise InputError(f"{message} Set kv_cache_dtype to fp8 or auto.", field="kv_cache_dtype")


def _need(oldest: Capability, device: Device) -> str:
    return f"need compute capability {oldest[0]}.{oldest[1]}, which {device.name} lacks."


@lru_cache(maxsize=256)
def _oldest_card_for_cache(shape: ModelShape, cache_dtype: str, release: Release) -> Capability | None:
    """Triton's kernels need fp8 arithmetic. FlashInfer's do not, but take only plain attention."""
    attentions = [mixer for mixer in shape.mixers if isinstance(mixer, Attention)]
    if cache_dtype in NVFP4:
        is_plain = cache_dtype == "nvfp4" and not any(mixer.sinks for mixer in attentions)
        return release.oldest_card_for_nvfp4_cache if is_plain else _BLACKWELL
    if not cache_dtype.startswith("fp8"):
        return None
    is_unusual = any(mixer.sinks or mixer.head_dim > _WIDEST_FLASHINFER_HEAD for mixer in attentions)
    # The tokens of a Gemma 3 image see each other in both directions.
    has_image_masks = shape.family == "gemma3_text" and shape.tower and not release.flashinfer_masks_images
    needs_triton = shape.has_latent or is_unusual or has_image_masks or cache_dtype == "fp8_per_token_head"
    return _ADA if needs_triton else release.oldest_card_for_flashinfer


def _cache_obstacle(shape: ModelShape, settings: EngineSettings) -> str | None:
    """What no attention back end combines with the format, on any card."""
    cache_dtype = settings.kv_cache_dtype
    if cache_dtype == "fp8_e5m2" and shape.has_latent:
        return "latent attention"
    if cache_dtype == "fp8_e5m2" and shape.quantization and shape.quantization.method in ("fp8", "modelopt"):
        return "an FP8 checkpoint"
    if cache_dtype.startswith("turboquant") and any(mixer.kind == "sliding" for mixer in shape.mixers):
        return "sliding-window layers"
    is_tritons = cache_dtype.startswith("turboquant") or cache_dtype.endswith("per_token_head")
    return "context parallelism" if is_tritons and settings.decode_context_parallel_size else None


@lru_cache(maxsize=1024)
def cut_group(shape: ModelShape, parallelism: Parallelism, release: Release) -> tuple[int, int] | None:
    """A rank's channels and the quantisation's group size, if the split cuts through a group."""
    scheme = shape.quantization
    # GPTQ's kernels, and those for 4-bit floats, pad a rank's share or keep every scale.
    if scheme is None or scheme.method not in ("fp8", "awq", "compressed-tensors"):
        return None
    group = scheme.group_columns or 1
    for role, width in _quantised_widths(shape, scheme, release):
        ranks = parallelism.tensor
        if role == "experts":
            ranks = 1 if parallelism.expert else parallelism.expert_ranks
        if width % group == 0 and width // ranks % group:
            return width // ranks, group
    return None


def _quantised_widths(shape: ModelShape, scheme: Quantization, release: Release) -> Iterator[tuple[Role, int]]:
    # AWQ's experts fall back to smaller groups.
    regroups = scheme.method == "awq" or (scheme.method == "fp8" and release.regroups_fp8_experts)
    for layer in shape.distinct_layers:
        widths: dict[Role, int] = {}
        if isinstance(part := layer.feed_forward, Experts):
            widths = {"shared": part.shared_width, "experts": 0 if regroups else part.width}
        elif part:
            widths = {"mlp": part.width}
        unquantised = {*scheme.skipped, *(role for _, role in scheme.skipped_in_layers)}
        yield from ((role, width) for role, width in widths.items() if role not in unquantised)
