"""Settings as they were asked for. They carry vLLM's names, and are built without looking at a device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from kvdash_inference.capacity import setting_values as values
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_gib


@dataclass(frozen=True)
class Settings:
    """None stands for a setting that was left out: each engine has its own default for it."""

    max_model_len: int | Literal["auto"] | None = None
    raised_model_limit: int | None = None
    """What vLLM was told to take for the model's own limit, by a RoPE scaling or its environment. Ours ignores it."""
    gpu_memory_utilization: float | None = None
    kv_cache_memory_bytes: int | None = None
    tensor_parallel_size: int | None = None
    pipeline_parallel_size: int | None = None
    dtype: str | None = None
    kv_cache_dtype: str | None = None
    quantization: str | None = None
    block_size: int | None = None
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    enable_prefix_caching: bool | None = None
    enable_chunked_prefill: bool | None = None
    enforce_eager: bool | None = None
    cpu_offload_gb: float = 0
    """Weights moved to the host, in GiB for each device."""
    kv_offloading_size: float = 0
    """The host's cache of evicted blocks, in GiB for all devices together."""
    revision: str | None = None
    trust_remote_code: bool | None = None
    """Accepted so that pasted settings work. No remote code is ever run."""

    def to_json(self) -> dict[str, Any]:
        """Only what was set."""
        return {name: value for name, value in vars(self).items() if value != _LEFT_OUT[name]}

    def parallel_sizes(self, count: int | None = None) -> tuple[int, int]:
        """Tensor and pipeline sizes on `count` devices; with no count, on as many as they need."""
        if self.tensor_parallel_size is None and self.pipeline_parallel_size is None:
            return count or 1, 1
        tp, pp = self.tensor_parallel_size or 1, self.pipeline_parallel_size or 1
        if count is not None and tp * pp > count:
            raise InputError(
                f"tensor_parallel_size {tp} and pipeline_parallel_size {pp} need {tp * pp} devices, "
                f"but the hardware has {count}. Raise the count or lower the sizes.",
                field="tensor_parallel_size" if tp > 1 else "pipeline_parallel_size",
            )
        return tp, pp


_LEFT_OUT = {field.name: field.default for field in fields(Settings)}
SETTING_NAMES = tuple(_LEFT_OUT)

MAX_PARALLEL_SIZE = 1024

_PARSERS: dict[str, Callable[..., Any]] = {
    "max_model_len": values.parse_length,
    "raised_model_limit": values.count_up_to(values.MAX_MODEL_LEN),
    "gpu_memory_utilization": values.parse_fraction,
    "kv_cache_memory_bytes": values.parse_budget,
    "tensor_parallel_size": values.count_up_to(MAX_PARALLEL_SIZE),
    "pipeline_parallel_size": values.count_up_to(MAX_PARALLEL_SIZE),
    "dtype": values.one_of(values.DTYPES),
    "kv_cache_dtype": values.one_of(values.CACHE_DTYPES),
    "quantization": values.parse_quantization,
    "block_size": values.count_up_to(2**16),
    "max_num_seqs": values.count_up_to(2**20),
    "max_num_batched_tokens": values.count_up_to(2**30),
    "enable_prefix_caching": values.parse_switch,
    "enable_chunked_prefill": values.parse_switch,
    "enforce_eager": values.parse_switch,
    "cpu_offload_gb": parse_gib,
    "kv_offloading_size": parse_gib,
    "revision": values.parse_revision,
    "trust_remote_code": values.parse_switch,
}


def parse_settings(given: Mapping[str, Any] | None) -> Settings:
    """Settings from JSON values or typed text. A null or a blank is a setting left out."""
    if given is None:
        return Settings()
    if not isinstance(given, Mapping):
        raise InputError('settings must be an object, such as {"max_model_len": 8192}.', field="settings")
    parsed = {}
    for key, value in given.items():
        name = key if key in _PARSERS else _known_name(str(key))
        if value is not None and not (isinstance(value, str) and not value.strip()):
            parsed[name] = _PARSERS[name](value, field=name)
    return Settings(**parsed)


def _known_name(key: str) -> str:
    name = key[:64].strip().lstrip("-").replace("-", "_").lower()
    if name in _PARSERS:
        return name
    from difflib import get_close_matches

    close = get_close_matches(name, SETTING_NAMES, n=1)
    way_out = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(SETTING_NAMES)}."
    raise InputError(f"There is no setting named {key[:64]!r}. {way_out}", field="settings")
