"""One start of vLLM: a model, a card, and the settings with that release's defaults filled in."""

from typing import Any, NamedTuple

from kvdash_inference.capacity.drafting import Drafter, find_drafter
from kvdash_inference.capacity.engine_settings import EngineSettings, resolve_dtype
from kvdash_inference.capacity.parallel import require_divisible
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.vllm.backends import (
    default_block_size,
    default_cache_dtype,
    generation,
    page_format,
    require_backend,
)
from kvdash_inference.engines.vllm.kernels import require_dtypes, require_kernels
from kvdash_inference.engines.vllm.named_backends import require_named_backend
from kvdash_inference.engines.vllm.options import Options, read_options
from kvdash_inference.engines.vllm.rejections import require_accepted
from kvdash_inference.engines.vllm.speculation import speculation_settings
from kvdash_inference.engines.vllm.versions import Release, find_release
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB

# Their activations overflow float16, so vLLM runs them in float32 on a card that has no bfloat16.
_NEVER_FLOAT16 = ("gemma2", "gemma3_text", "glm4")
_BATCHED_EXPERT_TOKENS = 256
_GEMMA4_VIDEO_TOKENS = 2496


class VllmConfig(NamedTuple):
    shape: ModelShape
    device: Device
    release: Release
    settings: EngineSettings
    options: Options
    drafter: Drafter | None
    """None too for a method without weights, and for a drafter that is not known."""
    model_limit: int
    draft_limit: int | None
    """A draft model's own, where vLLM lowers the length to it."""
    second_runner: bool
    is_extensible: bool
    """Whether the cache is sized after the warm-up."""
    page_format: str

    @property
    def generation(self) -> int:
        return generation(self.device)

    @property
    def has_decode_graphs(self) -> bool:
        return not self.settings.enforce_eager and "FULL" in self.options.graph_mode


def resolve_config(request: FitRequest) -> VllmConfig:
    shape, asked, device = request.shape, request.settings, request.device
    release, options = find_release(request.version), read_options(request.flags)
    if device.is_cpu:
        message = "kvdash sizes vLLM on GPUs only. Name a GPU, or use the kvdash engine."
        raise InputError(message, field="hardware.gpu")
    parallelism = asked.parallelism(request.device_count)
    require_divisible(shape, parallelism)
    limit = model_limit(request)
    if not isinstance(length := asked.max_model_len, int):
        length = default_length(shape, limit)
    speculation = speculation_settings(asked, request.draft)
    drafter = find_drafter(speculation["spec_method"], shape, request.draft)
    draft_limit = _draft_limit(drafter, release, limit)
    length = min(length, draft_limit) if draft_limit and length <= limit else length
    dtype = _dtype(shape, asked.dtype, device)
    cache_dtype = asked.cache_format or default_cache_dtype(shape, dtype, device, release)
    prefix_caching = asked.enable_prefix_caching
    if prefix_caching is None:
        prefix_caching = release.caches_hybrid_prefixes or not shape.has_state
    is_given = asked.kv_cache_memory_bytes or asked.num_gpu_blocks_override
    is_extensible = release.has_extensible_cache and options.extensible_cache and not is_given
    usual_utilization = 1.0 if is_extensible else release.default_utilization
    settings = EngineSettings.over(
        asked,
        max_model_len=length,
        may_clamp=asked.max_model_len == "auto",
        gpu_memory_utilization=asked.gpu_memory_utilization or usual_utilization,
        dtype=dtype,
        kv_cache_dtype=cache_dtype,
        block_size=asked.block_size or default_block_size(shape, asked, cache_dtype, device, release, options),
        enable_prefix_caching=prefix_caching,
        **parallelism.to_settings(),
        **_batch_sizes(request, min(length, limit), release, options),
        **_lora_sizes(asked),
        **speculation,
    )
    require_accepted(shape, settings, options, drafter, limit)
    require_backend(shape, settings, device, release)
    require_named_backend(shape, settings, device, options)
    require_kernels(shape, settings, device, release)
    require_dtypes(shape, settings, asked.kv_cache_dtype, release)
    second_runner = _uses_second_runner(shape, settings, release, options)
    pages = page_format(shape, cache_dtype, device, release, names_e4m3=asked.kv_cache_dtype == "fp8_e4m3")
    return VllmConfig(
        shape, device, release, settings, options, drafter, limit, draft_limit, second_runner, is_extensible, pages
    )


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


def _draft_limit(drafter: Drafter | None, release: Release, limit: int) -> int | None:
    """A head shares the model's positions, so only a whole draft model has a limit of its own."""
    if drafter and drafter.method == "draft_model" and release.clamps_to_draft and drafter.shape.max_model_len < limit:
        return drafter.shape.max_model_len
    return None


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


def _uses_second_runner(shape: ModelShape, settings: EngineSettings, release: Release, options: Options) -> bool:
    if options.second_runner is not None and not release.has_extensible_cache:
        return options.second_runner
    return release.second_runner_drafts_by(settings.spec_method) and release.uses_second_runner(
        shape.family,
        experts=shape.has_experts,
        hybrid=shape.has_state,
        quantised=bool(shape.quantization or settings.quantization),
    )


def _lora_sizes(asked: Settings) -> dict[str, Any]:
    if not asked.enable_lora:
        return {"max_loras": None, "max_lora_rank": None}
    return {"max_loras": asked.max_loras or 1, "max_lora_rank": asked.max_lora_rank or 16}


def _batch_sizes(request: FitRequest, length: int, release: Release, options: Options) -> dict[str, Any]:
    asked, device = request.settings, request.device
    # vLLM names the GB10 from 0.33. Reports of earlier versions show the same defaults on it.
    is_slow = "a100" in device.name.lower() or device.has_unified_memory
    if release.has_blackwell_defaults and device.memory_bytes >= 160 * GIB:
        step_tokens, sequences = 16384, 1024
    elif device.memory_bytes >= 70 * GIB and not (is_slow or release.is_first_engine):
        step_tokens, sequences = 8192, 1024
    else:
        step_tokens, sequences = 2048, 256
    if release.batches_experts_by_step and options.batches_experts(asked.parallelism()):
        step_tokens = _BATCHED_EXPERT_TOKENS
    if options.performance_mode == "throughput":
        step_tokens, sequences = 2 * step_tokens, 2 * sequences
    chunked = asked.enable_chunked_prefill
    if chunked is None:
        is_long = length > 32 * 1024
        chunked = not release.is_first_engine or is_long or bool(asked.max_num_batched_tokens)
    if not chunked:
        step_tokens = max(step_tokens, length)
    if request.shape.family == "gemma4_text" and request.shape.tower and release.fits_a_video_in_a_step:
        step_tokens = max(step_tokens, _GEMMA4_VIDEO_TOKENS)
    most_tokens = (asked.max_num_seqs or sequences) * length
    step_tokens = asked.max_num_batched_tokens or min(step_tokens, most_tokens)
    return {
        "max_num_batched_tokens": step_tokens,
        "max_num_seqs": asked.max_num_seqs or min(sequences, step_tokens),
        "enable_chunked_prefill": chunked,
    }
