"""The flags that are no settings, and that a check counts all the same.

A flag is counted if each of its keys stands in a table here, with a value that the table reads.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.setting_values import DTYPES
from kvdash_inference.commands.flags import Flag


class Options(NamedTuple):
    """Each default is vLLM's."""

    extensible_cache: bool = True
    second_runner: bool | None = None
    scheduling_depth: int = 2
    performance_mode: str = "balanced"
    attention_backend: str | None = None
    conv_state_dtype: str = "auto"
    connector: str | None = None
    draft_tensor_size: int | None = None
    uses_aiter: bool = False
    pads_rocm_experts: bool = True

    compiles: bool = True
    graph_mode: str = "FULL_AND_PIECEWISE"
    largest_graph: int | None = None
    graph_sizes: tuple[int, ...] = ()
    estimates_graphs: bool = True

    takes_images: bool = True
    takes_video: bool = True
    profiles_images: bool = True
    copies_tower: bool = False

    lora_modules: frozenset[str] | None = None
    lora_embeddings: bool = False
    lora_dtype: str = "auto"
    shards_loras: bool = False
    host_loras: int | None = None

    all_to_all: str = "allgather_reducescatter"
    balances_experts: bool = False
    redundant_experts: int = 0

    @property
    def attention_block_tokens(self) -> int:
        """The shortest block that the named attention back end takes."""
        return _ATTENTION_BACKENDS[self.attention_backend or "FLASH_ATTN"]

    def batches_experts(self, parallelism: Parallelism) -> bool:
        """Whether each expert has room for a whole step of every rank."""
        return self.all_to_all == "deepep_low_latency" and parallelism.expert and parallelism.data > 1


_Reader = Callable[[Any], Mapping[str, Any]]
"""From a key's value to fields of `Options`. It raises for a value that it does not know."""

_ATTENTION_BACKENDS = {
    **dict.fromkeys(("FLASH_ATTN", "FLASHINFER", "TRITON_ATTN", "FLASH_ATTN_MLA", "TRITON_MLA"), 16),
    **dict.fromkeys(("ROCM_ATTN", "ROCM_AITER_FA", "ROCM_AITER_MLA"), 16),
    "ROCM_AITER_UNIFIED_ATTN": 64,
    "FLASHINFER_MLA": 32,
    "FLASHMLA": 64,
    "CUTLASS_MLA": 128,
}
_GRAPH_MODES = ("NONE", "PIECEWISE", "FULL", "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE")
_ALL_TO_ALL = ("allgather_reducescatter", "deepep_high_throughput", "deepep_low_latency")
# They move blocks between the cache itself and the host or the network, with no buffer of their own.
_CONNECTORS = ("NixlConnector", "MooncakeConnector", "OffloadingConnector")
_LEVELS: dict[int, dict[str, Any]] = {
    0: {"compiles": False, "graph_mode": "NONE"},
    1: {"graph_mode": "PIECEWISE"},
    2: {},
    3: {},
}


def _as(field: str, read: Callable[[Any], Any]) -> _Reader:
    return lambda value: {field: read(value)}


def _one_of(*known: str) -> Callable[[Any], str]:
    by_lower_case = {name.lower(): name for name in known}
    return lambda value: by_lower_case[value.lower()]


def _switch(value: Any) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]


def _count(value: Any) -> int:
    if not 0 <= int(value) <= 2**20:
        raise ValueError(value)
    return int(value)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_allowed(limit: Any) -> bool:
    """A modality's limit is a count, or an object with one."""
    return bool(_count(limit["count"] if isinstance(limit, dict) else limit))


_ATTENTION_BACKEND = _as("attention_backend", _one_of(*_ATTENTION_BACKENDS))
_LARGEST_GRAPH = _as("largest_graph", _count)
_GRAPH_SIZES = _as("graph_sizes", lambda sizes: tuple(map(_count, _listed(sizes))))
_READERS: dict[str, _Reader] = {
    "enable_extensible_kv_cache": _as("extensible_cache", _switch),
    "VLLM_USE_V2_MODEL_RUNNER": _as("second_runner", _switch),
    "VLLM_ROCM_USE_AITER": _as("uses_aiter", _switch),
    "VLLM_ROCM_MOE_PADDING": _as("pads_rocm_experts", _switch),
    "async_scheduling_depth": _as("scheduling_depth", _count),
    "performance_mode": _as("performance_mode", _one_of("balanced", "interactivity", "throughput")),
    "attention_backend": _ATTENTION_BACKEND,
    "attention_config.backend": _ATTENTION_BACKEND,
    "mamba_cache_dtype": _as("conv_state_dtype", DTYPES.__getitem__),
    "kv_transfer_config.kv_connector": _as("connector", _one_of(*_CONNECTORS)),
    "speculative_config.draft_tensor_parallel_size": _as("draft_tensor_size", _count),
    "optimization_level": lambda level: _LEVELS[_count(level)],
    "compilation_config.mode": _as("compiles", lambda mode: mode not in (0, "NONE")),
    "compilation_config.cudagraph_mode": _as("graph_mode", _one_of(*_GRAPH_MODES)),
    "compilation_config.max_cudagraph_capture_size": _LARGEST_GRAPH,
    "compilation_config.cudagraph_capture_sizes": _GRAPH_SIZES,
    "max_cudagraph_capture_size": _LARGEST_GRAPH,
    "cudagraph_capture_sizes": _GRAPH_SIZES,
    "VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS": _as("estimates_graphs", _switch),
    "limit_mm_per_prompt.image": _as("takes_images", _is_allowed),
    "limit_mm_per_prompt.video": _as("takes_video", _is_allowed),
    "skip_mm_profiling": _as("profiles_images", lambda value: not _switch(value)),
    "mm_encoder_tp_mode": _as("copies_tower", {"data": True, "weights": False}.__getitem__),
    "lora_target_modules": _as("lora_modules", lambda names: frozenset(map(str, _listed(names)))),
    "enable_lora_embedding_modules": _as("lora_embeddings", _switch),
    "lora_dtype": _as("lora_dtype", DTYPES.__getitem__),
    "fully_sharded_loras": _as("shards_loras", _switch),
    "max_cpu_loras": _as("host_loras", _count),
    "all2all_backend": _as("all_to_all", _one_of(*_ALL_TO_ALL)),
    "enable_eplb": _as("balances_experts", _switch),
    "eplb_config.num_redundant_experts": _as("redundant_experts", _count),
}
# Keys of the same flags that move no memory, or less than the estimate's range.
_WITHOUT_EFFECT = {
    "compilation_config": "pass_config custom_ops use_inductor_graph_partition compile_ranges_endpoints"
    " compile_sizes cache_dir cudagraph_num_of_warmups",
    "eplb_config": "window_size step_interval log_balancedness use_async",
    "kv_transfer_config": "kv_role kv_buffer_device kv_load_failure_policy engine_id kv_connector_extra_config",
    "limit_mm_per_prompt": "audio",
    "speculative_config": "prompt_lookup_max prompt_lookup_min max_model_len enforce_eager revision"
    " attention_backend moe_backend disable_padded_drafter_batch use_local_argmax_reduction",
}
_READERS |= {f"{flag}.{key}": lambda _: {} for flag, keys in _WITHOUT_EFFECT.items() for key in keys.split()}
# Adapters beyond the slots wait on the host.
_READERS["lora_modules"] = lambda _: {}


@lru_cache(maxsize=256)
def read_options(flags: tuple[Flag, ...]) -> Options:
    """The last of a repeated flag wins, but an optimization level gives only defaults."""
    fields: dict[str, Any] = {}
    for flag in sorted(flags, key=lambda flag: flag.name != "optimization_level"):
        for found in _read(flag):
            fields |= found or {}
    return Options(**fields)


def is_counted(flag: Flag) -> bool:
    return None not in _read(flag)


@lru_cache(maxsize=1024)
def _read(flag: Flag) -> tuple[Mapping[str, Any] | None, ...]:
    """The fields that each key of the flag sets; None for a key that is not counted."""
    return tuple(_fields(key, value) for key, value in _entries(flag))


def _fields(key: str, value: Any) -> Mapping[str, Any] | None:
    try:
        return _READERS[key](value)
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError):
        return None


def _entries(flag: Flag) -> Iterator[tuple[str, Any]]:
    """JSON and dotted flags alike, as the keys of the first level with their values."""
    if not flag.values:
        yield flag.name.removeprefix("no_"), not flag.name.startswith("no_")
        return
    values = [_parsed(text) for text in flag.values]
    value = values[0] if len(values) == 1 else values
    for key in reversed(flag.name.replace("-", "_").split(".")[1:]):
        value = {key: value}
    if isinstance(value, dict) and flag.root not in _READERS:
        yield from ((f"{flag.root}.{key}", item) for key, item in value.items())
    else:
        yield flag.root, value


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
