"""Settings as an engine runs with them, every default filled in."""

from dataclasses import dataclass, fields
from typing import Any

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import Verdict
from kvdash_inference.capacity.settings import SETTINGS, Settings
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device


@dataclass(frozen=True)
class EngineSettings:
    """The defaults here are those of our own engine."""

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
    async_scheduling: bool | None = None
    spec_method: str | None = None
    spec_tokens: int | None = None
    # Our own engine has none of the rest. None stands for one that is off.
    data_parallel_size: int | None = None
    enable_expert_parallel: bool | None = None
    attention_data_parallel_size: int | None = None
    decode_context_parallel_size: int | None = None
    enable_lora: bool | None = None
    max_loras: int | None = None
    max_lora_rank: int | None = None
    spec_model: str | None = None
    language_model_only: bool | None = None
    num_gpu_blocks_override: int | None = None
    disable_hybrid_kv_cache_manager: bool | None = None
    mamba_ssm_cache_dtype: str | None = None

    @classmethod
    def over(cls, asked: Settings, **decided: Any) -> "EngineSettings":
        """What the engine has decided, over what was asked, over the defaults."""
        given = {name: value for name in _SHARED if (value := getattr(asked, name)) is not None}
        return cls(**given | decided)

    @property
    def parallelism(self) -> Parallelism:
        return Parallelism.from_settings(vars(self))

    def verdict(self, longest_len: int) -> Verdict:
        if self.max_model_len <= longest_len:
            return "fits"
        return "clamped" if self.may_clamp and longest_len else "refused"

    def to_json(self) -> dict[str, Any]:
        """Those that an operator can set, but for features that are off."""
        settings = vars(self)
        return {name: settings[name] for name in _SHARED if settings[name] is not None or name in _ALWAYS_SHOWN}


_SHARED = tuple(field.name for field in fields(EngineSettings) if field.name in SETTINGS)
_ALWAYS_SHOWN = ("kv_cache_memory_bytes", "quantization")


def resolve_dtype(asked: str | None, device: Device) -> str:
    if asked is None or asked == "auto":
        return "bfloat16" if device.has_bfloat16 else "float16"
    if asked == "bfloat16" and not device.has_bfloat16:
        message = f"{device.name} has no bfloat16, which needs capability 8.0. Use float16."
        raise InputError(message, field="dtype")
    return asked
