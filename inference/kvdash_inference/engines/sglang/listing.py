"""The arguments that SGLang lists in its log and its server info, as they would have been typed.

It lists them after it has resolved them, and some must not be passed back like that.
"""

from collections.abc import Collection, Mapping
from typing import Any

from kvdash_inference.commands.release_table import read_table
from kvdash_inference.engines.sglang.config import AITER_SHARE, AITER_SHORT_TOKENS
from kvdash_inference.engines.sglang.syntax import METHODS_BY_ALGORITHM
from kvdash_inference.engines.sglang.versions import find_release

_HONOURS_FRACTION = "SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION"

DEFAULTS = {
    "data_parallel_size": 1,
    "attention_data_parallel_size": 1,
    "decode_context_parallel_size": 1,
    "max_loras": 8,
    "language_model_only": False,
    "disable_hybrid_kv_cache_manager": False,
    "mamba_ssm_cache_dtype": "float32",
    "attention_backend": None,
    _HONOURS_FRACTION: None,
    "enable_multimodal": False,
    "mm_enable_dp_encoder": False,
    "enable_hierarchical_cache": False,
    "hicache_size": 0,
    "hicache_ratio": 2.0,
    "ep_size": 1,
    "ep_num_redundant_experts": 0,
    "moe_a2a_backend": "none",
    "moe_dense_tp_size": None,
    "enable_dp_lm_head": False,
    "max_total_tokens": None,
    "max_prefill_tokens": 16384,
    "swa_full_tokens_ratio": 0.8,
    "mamba_full_memory_ratio": 0.9,
    "max_mamba_cache_size": None,
    "mamba_scheduler_strategy": "auto",
    "mamba_radix_cache_strategy": "auto",
    "disaggregation_mode": "null",
    "speculative_eagle_topk": None,
    "speculative_num_draft_tokens": None,
    "speculative_ngram_max_bfs_breadth": 10,
    "lora_target_modules": None,
}
"""Of the settings and other flags that a check counts, where SGLang lists a value that was not given.

Those of CUDA graphs are left out: they move the pool only through the fraction, which is listed.
"""

_FEWEST_OF_A_WHOLE_LISTING = 100
_SWITCHED_OFF = {"disable_radix_cache": "enable_prefix_caching", "disable_overlap_schedule": "async_scheduling"}


def as_typed(listed: Mapping[str, Any]) -> dict[str, Any]:
    """Under the names of its flags, or of a setting that has none of its own."""
    typed = dict(listed)
    if typed.pop("enable_dp_attention", None) and not _is_over_one(typed.get("attn_dp_size")):
        typed["attn_dp_size"] = typed.pop("dp_size", 1)
    chunk, groups = typed.get("chunked_prefill_size"), typed.get("attn_dp_size")
    if isinstance(chunk, int) and chunk <= 0:
        typed |= {"chunked_prefill_size": None, "enable_chunked_prefill": False}
    elif isinstance(chunk, int) and _is_over_one(groups):
        typed["chunked_prefill_size"] = chunk * typed["attn_dp_size"]
    share, length = typed.get("mem_fraction_static"), typed.get("context_length")
    is_short = isinstance(length, int) and length <= AITER_SHORT_TOKENS
    if typed.get("attention_backend") == "aiter" and isinstance(share, float) and not is_short:
        typed |= {"mem_fraction_static": share / AITER_SHARE} if share <= AITER_SHARE else {_HONOURS_FRACTION: 1}
    if typed.get("mamba_scheduler_strategy") == "no_buffer":
        del typed["mamba_scheduler_strategy"]  # what `auto` became, for every model
    if _is_over_one(typed.get("ep_size")) and typed["ep_size"] == typed.get("tp_size"):
        typed["enable_expert_parallel"] = True
    if isinstance(algorithm := typed.get("speculative_algorithm"), str):
        typed["speculative_algorithm"] = METHODS_BY_ALGORITHM.get(algorithm, algorithm)
    return typed | {setting: False for flag, setting in _SWITCHED_OFF.items() if typed.get(flag) is True}


def likely_version(names: Collection[str], *, is_dict: bool, newest: str | None = None) -> str:
    """Its log names no version, but every release has other arguments."""
    table, listed = read_table(__file__), set(names)
    candidates = [each for each in table.versions if find_release(each).lists_a_dict == is_dict]
    if len(listed) < _FEWEST_OF_A_WHOLE_LISTING:
        return newest or candidates[-1]
    flags = table.of_kind("flag")

    def differences(version: str) -> int:
        place = table.versions.index(version)
        return len(listed ^ {name for name, rows in flags.items() if any(place in span for _, span in rows)})

    return min(reversed(candidates), key=differences)


def _is_over_one(size: object) -> bool:
    return isinstance(size, int) and size > 1
