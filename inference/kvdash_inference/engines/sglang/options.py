"""The flags that are no settings, and that a check counts all the same."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from kvdash_inference.commands.flags import Flag

LORA_RANK = 16
"""What a check and its command take where neither a rank nor an adapter is named."""


class SglangOptions(NamedTuple):
    """None stands for a flag that was left out, where SGLang's default depends on the rest."""

    max_total_tokens: int | None = None
    max_prefill_tokens: int = 16384
    attention_backend: str | None = None
    role: str = "null"
    """`prefill` or `decode` under disaggregation."""
    is_multimodal: bool = False
    honours_fraction: bool = False

    decode_graphs: bool = True
    prefill_graphs: bool | None = None
    largest_decode_graph: int | None = None
    largest_prefill_graph: int | None = None

    window_ratio: float | None = None
    state_ratio: float = 0.9
    state_slots: int | None = None
    state_strategy: str = "auto"

    has_host_tier: bool = False
    host_tier_gb: int = 0
    host_tier_ratio: float | None = None

    expert_kernels: str = "auto"
    expert_ranks: int | None = None
    all_to_all: str = "none"
    redundant_experts: int = 0
    copies_dense_mlp: bool = False
    copies_shared_experts: bool = False
    splits_head_as_attention: bool = False
    copies_tower: bool = False

    draft_tokens: int | None = None
    draft_branches: int | None = None
    ngram_branches: int = 10

    lora_modules: frozenset[str] | None = None
    has_adapters: bool = False


_SUFFIXES = {"": 1, "k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20}

_Reader = Callable[[Sequence[str]], Any]
"""From a flag's values to its field's. It raises `ValueError` for a value that is not counted."""


def _count(values: Sequence[str], least: int = 1) -> int:
    numbers = [int(value) for value in values]
    if not least <= max(numbers) < 2**40:
        raise ValueError
    return max(numbers)


def _tokens(values: Sequence[str]) -> int:
    """Its suffixes are decimal, as in `32k` and `1M`, unless they end in `i`."""
    [value] = values
    number = value.rstrip("kKMi")
    if (factor := _SUFFIXES.get(value.removeprefix(number))) is None or not 1 <= float(number) * factor < 2**40:
        raise ValueError
    return round(float(number) * factor)


def _ratio(values: Sequence[str]) -> float:
    [value] = values
    if not 0 < float(value) < 1e6:
        raise ValueError
    return float(value)


def _one_of(words: str) -> _Reader:
    def read(values: Sequence[str]) -> str:
        [value] = values
        if value not in words.split():
            raise ValueError
        return value

    return read


def _always(value: bool) -> _Reader:
    return lambda values: value


_ATTENTION_BACKENDS = """
    fa3 fa4 flashinfer triton trtllm_mha aiter flashmla trtllm_mla cutedsl_mla cutlass_mla dsa nsa dsv4
"""
# Releases name some flags differently.
_FIELDS: dict[str, tuple[str, _Reader]] = {
    "max_total_tokens": ("max_total_tokens", _tokens),
    "max_prefill_tokens": ("max_prefill_tokens", _tokens),
    "attention_backend": ("attention_backend", _one_of(_ATTENTION_BACKENDS)),
    "disaggregation_mode": ("role", _one_of("null prefill decode")),
    "enable_multimodal": ("is_multimodal", _always(True)),
    "SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION": ("honours_fraction", lambda values: is_on(values[0])),
    "disable_decode_cuda_graph": ("decode_graphs", _always(False)),
    "disable_prefill_cuda_graph": ("prefill_graphs", _always(False)),
    "disable_piecewise_cuda_graph": ("prefill_graphs", _always(False)),
    "enforce_piecewise_cuda_graph": ("prefill_graphs", _always(True)),
    "cuda_graph_backend_decode": ("decode_graphs", lambda values: list(values) != ["disabled"]),
    "cuda_graph_backend_prefill": ("prefill_graphs", lambda values: list(values) != ["disabled"]),
    **dict.fromkeys(
        ("cuda_graph_max_bs", "cuda_graph_bs", "cuda_graph_max_bs_decode", "cuda_graph_bs_decode"),
        ("largest_decode_graph", _count),
    ),
    **dict.fromkeys(
        ("piecewise_cuda_graph_max_tokens", "cuda_graph_max_bs_prefill"), ("largest_prefill_graph", _count)
    ),
    "swa_full_tokens_ratio": ("window_ratio", _ratio),
    "mamba_full_memory_ratio": ("state_ratio", _ratio),
    "max_mamba_cache_size": ("state_slots", _count),
    **dict.fromkeys(
        ("mamba_scheduler_strategy", "mamba_radix_cache_strategy"),
        ("state_strategy", _one_of("auto no_buffer extra_buffer extra_buffer_lazy")),
    ),
    "enable_hierarchical_cache": ("has_host_tier", _always(True)),
    "hicache_size": ("host_tier_gb", lambda values: _count(values, least=0)),
    "hicache_ratio": ("host_tier_ratio", _ratio),
    "moe_runner_backend": ("expert_kernels", "".join),
    "ep_size": ("expert_ranks", _count),
    "moe_a2a_backend": ("all_to_all", _one_of("none deepep")),
    "ep_num_redundant_experts": ("redundant_experts", lambda values: _count(values, least=0)),
    "moe_dense_tp_size": ("copies_dense_mlp", lambda values: bool(_one_of("1")(values))),
    "SGLANG_SHARED_EXPERT_TP1": ("copies_shared_experts", lambda values: is_on(values[0])),
    "enable_dp_lm_head": ("splits_head_as_attention", _always(True)),
    "mm_enable_dp_encoder": ("copies_tower", _always(True)),
    "speculative_num_draft_tokens": ("draft_tokens", _count),
    "speculative_eagle_topk": ("draft_branches", _count),
    "speculative_ngram_max_bfs_breadth": ("ngram_branches", _count),
    "lora_target_modules": ("lora_modules", frozenset),
    "lora_paths": ("has_adapters", _always(True)),
}


def is_on(variable: str) -> bool:
    return variable.lower() in ("1", "true", "yes", "y")


def is_counted(flag: Flag) -> bool:
    """Of the kernels for experts, only the format of their scales is known."""
    return bool(_read(flag)) and flag.name != "moe_runner_backend"


@lru_cache(maxsize=1024)
def read_options(flags: tuple[Flag, ...]) -> SglangOptions:
    """The last of a repeated flag wins."""
    return SglangOptions(**{field: value for flag in flags for field, value in _read(flag).items()})


def _read(flag: Flag) -> dict[str, Any]:
    try:
        field, read = _FIELDS[flag.name]
        return {field: read(flag.values)}
    except (KeyError, ValueError):
        return {}
