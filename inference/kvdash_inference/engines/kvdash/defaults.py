"""Our engine's settings with every default filled in: a pure function of the shape and the device's capability."""

from kvdash_inference.capacity.engine_settings import EngineSettings, resolve_dtype
from kvdash_inference.capacity.parallel import require_divisible
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import Device


def resolve(settings: Settings, shape: ModelShape, device: Device, count: int | None = None) -> EngineSettings:
    parallelism = settings.parallelism(count)
    require_divisible(shape, parallelism)
    length = settings.max_model_len if isinstance(settings.max_model_len, int) else shape.max_model_len
    dtype = resolve_dtype(settings.dtype, device)
    cache_dtype = settings.kv_cache_dtype if settings.kv_cache_dtype != "auto" else None
    chunked = settings.enable_chunked_prefill is not False
    step_tokens = settings.max_num_batched_tokens or EngineSettings.max_num_batched_tokens
    return EngineSettings(
        max_model_len=length,
        may_clamp=settings.max_model_len == "auto" or settings.cpu_offload_gb > 0,
        gpu_memory_utilization=settings.gpu_memory_utilization or EngineSettings.gpu_memory_utilization,
        kv_cache_memory_bytes=settings.kv_cache_memory_bytes,
        dtype=dtype,
        kv_cache_dtype=cache_dtype or shape.kv_cache_dtype or dtype,
        quantization=settings.quantization,
        block_size=settings.block_size or EngineSettings.block_size,
        max_num_seqs=settings.max_num_seqs or EngineSettings.max_num_seqs,
        # A prompt that may not be cut up must go through in one step.
        max_num_batched_tokens=step_tokens if chunked else max(step_tokens, min(length, shape.max_model_len)),
        enable_prefix_caching=settings.enable_prefix_caching is not False,
        enable_chunked_prefill=chunked,
        enforce_eager=bool(settings.enforce_eager),
        cpu_offload_gb=settings.cpu_offload_gb,
        kv_offloading_size=settings.kv_offloading_size,
        **parallelism.to_settings(),
    )
