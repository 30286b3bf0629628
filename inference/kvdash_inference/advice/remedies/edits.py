"""The edits of settings that both checks and the doctor propose, with their words and limits."""

from collections.abc import Mapping
from typing import Any, NamedTuple

HIGHEST_UTILIZATION = 0.96
LESS_HEADROOM = "Less of the device is left for other processes and for spikes."
SMALLER_CACHE = "A smaller cache, so fewer requests at once."


class Edit(NamedTuple):
    summary: str
    cost: str
    settings: Mapping[str, Any]


FP8_CACHE = Edit(
    "Keep the cache in fp8",
    "Keys and values are rounded to 8 bits, which can cost a little accuracy on long prompts.",
    {"kv_cache_dtype": "fp8"},
)
NO_GRAPHS = Edit(
    "Turn on enforce_eager",
    "Without CUDA graphs each token comes more slowly, most of all for a small model.",
    {"enforce_eager": True},
)


def lower_length(tokens: int, what: str = "") -> Edit:
    """`what` is a name for that length, such as "the model's limit"."""
    summary = f"Lower max_model_len to {what and what + ', '}{tokens:,}"
    return Edit(summary, f"Requests over {tokens:,} tokens are refused.", {"max_model_len": tokens})


def lower_sequences(count: int) -> Edit:
    cost = f"At most {count:,} requests run at once."
    return Edit(f"Lower max_num_seqs to {count:,}", cost, {"max_num_seqs": count})


def raise_utilization(value: float, name: str = "gpu_memory_utilization") -> Edit:
    return Edit(f"Raise {name} to {value}", LESS_HEADROOM, {name: value})


def lower_utilization(value: float, name: str = "gpu_memory_utilization") -> Edit:
    return Edit(f"Lower {name} to {value}", SMALLER_CACHE, {name: value})


def quantise(method: str) -> Edit:
    cost = "Weights are rounded to 8 bits at load, which costs a little accuracy."
    return Edit(f"Quantise the weights to {method}", cost, {"quantization": method})
