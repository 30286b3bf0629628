"""One start of vLLM: a model, a card, and the settings with that release's defaults filled in."""

from typing import Any, NamedTuple

from kvdash_inference.capacity.engine_settings import EngineSettings, resolve_dtype
from kvdash_inference.capacity.layers import Attention
from kvdash_inference.capacity.parallel import require_divisible
from kvdash_inference.capacity.setting_values import FLOAT_DTYPES
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.vllm.kernels import require_kernels
from kvdash_inference.engines.vllm.versions import Release, find_release
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB

KERNEL_BLOCK_TOKENS = 16
HOPPER, BLACKWELL = 9, 10

# Their activations overflow float16, so vLLM runs them in float32 on a card that has no bfloat16.
_NEVER_FLOAT16 = ("gemma2", "gemma3_text", "glm4")


class VllmConfig(NamedTuple):
    shape: ModelShape
    device: Device
    release: Release
    settings: EngineSettings
    model_limit: int
    second_runner: bool

    @property
    def generation(self) -> int:
        return generation(self.device)


def resolve_config(request: FitRequest) -> VllmConfig:
    shape, asked, device = request.shape, request.settings, request.device
    release = find_release(request.version)
    if device.is_cpu:
        message = "kvdash sizes vLLM on GPUs only. Name a GPU, or use the kvdash engine."
        raise InputError(message, field="hardware.gpu")
    parallelism = asked.parallelism(request.device_count)
    require_divisible(shape, parallelism)
    limit = model_limit(request)
    if not isinstance(length := asked.max_model_len, int):
        length = default_length(shape, limit)
    dtype = _dtype(shape, asked.dtype, device)
    cache_dtype = asked.kv_cache_dtype if asked.kv_cache_dtype != "auto" else None
    cache_dtype = cache_dtype or shape.kv_cache_dtype or dtype
    cache_dtype = cache_dtype if cache_dtype in FLOAT_DTYPES else "fp8"
    prefix_caching = asked.enable_prefix_caching
    if prefix_caching is None:
        prefix_caching = release.caches_hybrid_prefixes or not shape.has_state
    settings = EngineSettings.over(
        asked,
        max_model_len=length,
        may_clamp=asked.max_model_len == "auto",
        gpu_memory_utilization=asked.gpu_memory_utilization or release.default_utilization,
        dtype=dtype,
        kv_cache_dtype=cache_dtype,
        block_size=asked.block_size or _default_block_size(shape, cache_dtype, device),
        enable_prefix_caching=prefix_caching,
        **parallelism.to_settings(),
        **_batch_sizes(asked, min(length, limit), device, release),
    )
    _require_accepted(shape, settings, limit)
    require_kernels(shape, settings, device, release)
    second_runner = release.uses_second_runner(
        shape.family,
        experts=shape.has_experts,
        hybrid=shape.has_state,
        quantised=bool(shape.quantization or asked.quantization),
    )
    return VllmConfig(shape, device, release, settings, limit, second_runner)


def generation(device: Device) -> int:
    return device.capability[0] if device.capability else HOPPER


def model_limit(request: FitRequest) -> int:
    shape, rope = request.shape, request.shape.rope
    scales_yarn = find_release(request.version).scales_yarn_length
    if scales_yarn and rope and rope.kind == "yarn" and rope.original_positions:
        own = int(rope.original_positions * rope.factor)
    else:
        own = shape.stated_max_len or shape.max_model_len
    return max(own, request.settings.raised_model_limit or 0)


def default_length(shape: ModelShape, limit: int) -> int:
    """Under LongRoPE a longer limit rescales short requests too, so vLLM waits to be asked."""
    rope = shape.rope
    if rope and rope.kind == "longrope":
        return min(limit, rope.original_positions or limit)
    return limit


def _dtype(shape: ModelShape, asked: str | None, device: Device) -> str:
    if asked == "float16" and shape.family in _NEVER_FLOAT16:
        other = "bfloat16" if device.has_bfloat16 else "float32"
        message = f"vLLM refuses float16 for this family, which overflows in it. Use {other}."
        raise InputError(message, field="dtype")
    if asked not in (None, "auto"):
        return resolve_dtype(asked, device)
    if shape.dtype == "float16" and shape.family not in _NEVER_FLOAT16:
        return "float16"
    if device.has_bfloat16:
        return "bfloat16"
    return "float32" if shape.family in _NEVER_FLOAT16 else "float16"


def _default_block_size(shape: ModelShape, cache_dtype: str, device: Device) -> int:
    """The smallest block that the card's preferred attention kernel takes."""
    if shape.has_latent:
        if generation(device) == BLACKWELL:
            return 32
        if generation(device) == HOPPER and cache_dtype == "fp8":
            return 64
    return KERNEL_BLOCK_TOKENS


def _batch_sizes(asked: Settings, length: int, device: Device, release: Release) -> dict[str, Any]:
    if release.has_blackwell_defaults and device.memory_bytes >= 160 * GIB:
        step_tokens, sequences = 16384, 1024
    elif device.memory_bytes >= 70 * GIB and "a100" not in device.name.lower() and not release.is_first_engine:
        step_tokens, sequences = 8192, 1024
    else:
        step_tokens, sequences = 2048, 256
    chunked = asked.enable_chunked_prefill
    if chunked is None:
        is_long = length > 32 * 1024
        chunked = not release.is_first_engine or is_long or bool(asked.max_num_batched_tokens)
    if not chunked:
        step_tokens = max(step_tokens, length)
    most_tokens = (asked.max_num_seqs or sequences) * length
    step_tokens = asked.max_num_batched_tokens or min(step_tokens, most_tokens)
    return {
        "max_num_batched_tokens": step_tokens,
        "max_num_seqs": asked.max_num_seqs or min(sequences, step_tokens),
        "enable_chunked_prefill": chunked,
    }


def _require_accepted(shape: ModelShape, settings: EngineSettings, limit: int) -> None:
    """Settings that vLLM rejects before it looks at memory."""
    step_tokens = settings.max_num_batched_tokens
    if settings.block_size % KERNEL_BLOCK_TOKENS:
        raise InputError(
            "vLLM's attention kernels need a block_size that is a multiple of "
            f"{KERNEL_BLOCK_TOKENS}, not {settings.block_size}.",
            field="block_size",
        )
    if step_tokens < settings.max_num_seqs:
        raise InputError(
            f"vLLM needs max_num_batched_tokens ({step_tokens:,}) to be at least max_num_seqs "
            f"({settings.max_num_seqs:,}). Raise the one or lower the other.",
            field="max_num_batched_tokens",
        )
    if not settings.enable_chunked_prefill and step_tokens < min(settings.max_model_len, limit):
        raise InputError(
            f"Without chunked prefill vLLM needs max_num_batched_tokens ({step_tokens:,}) to be "
            f"at least max_model_len ({settings.max_model_len:,}). Raise it, leave it out, or "
            "turn chunked prefill on.",
            field="max_num_batched_tokens",
        )
    for mixer in shape.mixers:
        if isinstance(mixer, Attention) and mixer.sinks and settings.tensor_parallel_size > mixer.kv_heads:
            raise InputError(
                f"vLLM cannot copy this model's {mixer.kv_heads} KV heads to "
                f"{settings.tensor_parallel_size} ranks. Lower tensor_parallel_size to "
                f"{mixer.kv_heads}, and add pipeline stages.",
                field="tensor_parallel_size",
            )
