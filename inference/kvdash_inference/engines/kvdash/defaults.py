"""Our engine's settings with every default filled in, from the shape and the device alone."""

from kvdash_inference.capacity.engine_settings import EngineSettings, resolve_dtype
from kvdash_inference.capacity.parallel import require_divisible
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.kvdash.support import CACHE_DTYPES, require_supported
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB

# A step reads every weight once, experts included, so a fast card needs long steps to stay busy.
_LARGE_CARD_STEP_TOKENS = 8192
_LARGE_CARD_BYTES = 70 * GIB
_LARGE_CARD_CAPABILITY = (9, 0)
_DRAFT_TOKENS = 31
_LEAST_ROWS_WITH_DRAFTS = 16


def resolve(settings: Settings, shape: ModelShape, device: Device, count: int | None = None) -> EngineSettings:
    require_supported(settings)
    if device.is_rocm:
        message = f"kvdash's own engine runs on NVIDIA's cards and the CPU, and {device.name} is AMD's."
        raise InputError(f"{message} Use vLLM or SGLang.", field="hardware.gpu")
    parallelism = settings.parallelism(count)
    require_divisible(shape, parallelism)
    asked = settings.max_model_len
    length = asked if isinstance(asked, int) else shape.max_model_len
    dtype = resolve_dtype(settings.dtype, device)
    cache_dtype = CACHE_DTYPES[settings.kv_cache_dtype or "auto"]
    step_tokens = settings.max_num_batched_tokens or _default_step_tokens(device)
    if settings.enable_chunked_prefill is False:
        # A prompt that may not be cut up must go through in one step.
        step_tokens = max(step_tokens, min(length, shape.max_model_len))
    overlaps = settings.async_scheduling
    return EngineSettings.over(
        settings,
        max_model_len=length,
        may_clamp=settings.max_model_len == "auto" or settings.cpu_offload_gb > 0,
        dtype=dtype,
        kv_cache_dtype=cache_dtype or shape.kv_cache_dtype or dtype,
        max_num_batched_tokens=step_tokens,
        async_scheduling=not device.is_cpu if overlaps is None else overlaps,
        **parallelism.to_settings(),
    )


def draft_tokens(settings: EngineSettings) -> int:
    """The most that prompt lookup drafts for a request in one step."""
    return 0 if settings.spec_method == "none" else settings.spec_tokens or _DRAFT_TOKENS


def step_rows(settings: EngineSettings) -> int:
    """The most rows of logits in a step. Drafts take those that no request does."""
    for_drafts = min(1 + draft_tokens(settings), _LEAST_ROWS_WITH_DRAFTS)
    return min(max(settings.max_num_seqs, for_drafts), settings.max_num_batched_tokens)


def _default_step_tokens(device: Device) -> int:
    """Not by the card's name, which a catalogue and a driver spell differently."""
    is_recent = device.capability is None or device.capability >= _LARGE_CARD_CAPABILITY
    is_large = not device.is_cpu and is_recent and device.memory_bytes >= _LARGE_CARD_BYTES
    return _LARGE_CARD_STEP_TOKENS if is_large else EngineSettings.max_num_batched_tokens
