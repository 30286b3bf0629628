"""Our engine's settings with every default filled in: a pure function of the shape and the device's capability."""

from dataclasses import dataclass
from typing import Any

from kvdash_inference.capacity.parallel import require_divisible
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device


@dataclass(frozen=True)
class EngineSettings:
    max_model_len: int
    """As asked. What is granted is in the check's result."""
    may_clamp: bool = False
    gpu_memory_utilization: float = 0.9
    kv_cache_memory_bytes: int | None = None
    tensor_parallel_size: int = 1
    pipeline_parallel_size: int = 1
    dtype: str = "bfloat16"
    kv_cache_dtype: str = "bfloat16"
    quantization: str | None = None
    block_size: int = 16
    max_num_seqs: int = 256
    max_num_batched_tokens: int = 2048
    enable_prefix_caching: bool = True
    enable_chunked_prefill: bool = True
    enforce_eager: bool = False
    cpu_offload_gb: float = 0
    kv_offloading_size: float = 0

    def to_json(self) -> dict[str, Any]:
        """Those that an operator can set."""
        settings = vars(self).copy()
        del settings["may_clamp"]
        return settings


def resolve(settings: Settings, shape: ModelShape, device: Device, count: int | None = None) -> EngineSettings:
    tp, pp = settings.parallel_sizes(count)
    require_divisible(shape, tp, pp)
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
        tensor_parallel_size=tp,
        pipeline_parallel_size=pp,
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
    )


def resolve_dtype(asked: str | None, device: Device) -> str:
    if asked is None or asked == "auto":
        return "bfloat16" if device.has_bfloat16 else "float16"
    if asked == "bfloat16" and not device.has_bfloat16:
        raise InputError(f"{device.name} has no bfloat16, which needs capability 8.0. Use float16.", field="dtype")
    return asked
