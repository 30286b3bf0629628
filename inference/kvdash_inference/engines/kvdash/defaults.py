"""Our engine's settings with every default filled in, from the shape and the device alone."""

from kvdash_inference.capacity.engine_settings import EngineSettings, resolve_dtype
from kvdash_inference.capacity.parallel import require_divisible
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.kvdash.support import CACHE_DTYPES, require_supported
from kvdash_inference.hardware.device import Device


def resolve(settings: Settings, shape: ModelShape, device: Device, count: int | None = None) -> EngineSettings:
    require_supported(settings)
    parallelism = settings.parallelism(count)
    require_divisible(shape, parallelism)
    asked = settings.max_model_len
    length = asked if isinstance(asked, int) else shape.max_model_len
    dtype = resolve_dtype(settings.dtype, device)
    cache_dtype = CACHE_DTYPES[settings.kv_cache_dtype or "auto"]
    step_tokens = settings.max_num_batched_tokens or EngineSettings.max_num_batched_tokens
    if settings.enable_chunked_prefill is False:
        # A prompt that may not be cut up must go through in one step.
        step_tokens = max(step_tokens, min(length, shape.max_model_len))
    return EngineSettings.over(
        settings,
        max_model_len=length,
        may_clamp=settings.max_model_len == "auto" or settings.cpu_offload_gb > 0,
        dtype=dtype,
        kv_cache_dtype=cache_dtype or shape.kv_cache_dtype or dtype,
        max_num_batched_tokens=step_tokens,
        **parallelism.to_settings(),
    )
