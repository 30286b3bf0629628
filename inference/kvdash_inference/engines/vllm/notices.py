"""The words of a check for vLLM: why it would not start, and what could go wrong if it does."""

from collections.abc import Iterator
from functools import lru_cache

from kvdash_inference.capacity.notices import offload_limit, offload_speed, shape_notices
from kvdash_inference.capacity.result import CUT_GROUP_CODE, WARM_UP_CODE, Basis, Notice
from kvdash_inference.engines.vllm.budget import StageBudget
from kvdash_inference.engines.vllm.config import VllmConfig, default_length
from kvdash_inference.engines.vllm.kernels import cut_group
from kvdash_inference.engines.vllm.versions import OLDEST, Release
from kvdash_inference.hardware.units import format_bytes

MISSING_FEATURES = (
    "data_parallel_size",
    "enable_expert_parallel",
    "decode_context_parallel_size",
    "enable_lora",
    "spec_method",
    "spec_model",
    "num_gpu_blocks_override",
    "disable_hybrid_kv_cache_manager",
)


def budget_beyond_free_memory(config: VllmConfig, budget: StageBudget) -> Notice | None:
    """vLLM stops before it loads anything."""
    free_bytes = config.device.usable_bytes - budget.footprint.context_bytes
    if budget.allowed_bytes <= free_bytes:
        return None
    return Notice(
        "device_memory_in_use",
        f"gpu_memory_utilization {config.settings.gpu_memory_utilization:g} asks for "
        f"{format_bytes(budget.allowed_bytes)}, but only about {format_bytes(max(0, free_bytes))} "
        "is free once CUDA has started, so vLLM stops. Lower it, or stop what else holds the "
        "device.",
    )


def too_few_blocks(sequences: int, num_blocks: int) -> Notice:
    return Notice(
        "too_few_blocks_for_sequences",
        f"The length fits, but max_num_seqs ({sequences:,}) is more than the cache's "
        f"{num_blocks:,} blocks, and vLLM needs a block of state for each sequence to capture its "
        f"CUDA graphs. Lower max_num_seqs to {num_blocks:,} or less.",
    )


def warm_up_risk(budgets: list[StageBudget]) -> Iterator[Notice]:
    if (spare_bytes := min(budget.spare_bytes for budget in budgets)) < 0:
        setting = "kv_cache_memory_bytes" if budgets[0].basis == "exact" else "gpu_memory_utilization"
        yield Notice(
            WARM_UP_CODE,
            "vLLM may run out of memory after its cache check has passed: what is left outside "
            f"the budget is about {format_bytes(-spare_bytes)} short of what CUDA graphs and the "
            f"sampler's warm-up need. Lower {setting} or max_num_seqs, or turn on enforce_eager.",
        )


def caveats(config: VllmConfig, budget: StageBudget, longest_len: int) -> Iterator[Notice]:
    settings, limit = config.settings, config.model_limit
    if cut := cut_group(config.shape, settings.tensor_parallel_size, config.release):
        yield Notice(
            CUT_GROUP_CODE,
            "vLLM is likely to stop while it loads the weights: tensor_parallel_size "
            f"{settings.tensor_parallel_size} leaves a rank {cut[0]:,} channels, and the "
            f"checkpoint is quantised in groups of {cut[1]}. Halve it and add pipeline stages, "
            "or, where experts are cut, add --enable-expert-parallel.",
        )
    if settings.max_model_len == default_length(config.shape, limit) < limit:
        yield Notice(
            "length_below_model_limit",
            f"For a LongRoPE model vLLM stops at {settings.max_model_len:,} tokens unless "
            f"max_model_len names more. The model takes {limit:,}.",
        )
    if budget.host_weights_bytes:
        yield Notice(
            "weight_offload_cost",
            f"Weight offload keeps {format_bytes(budget.host_weights_bytes)} on the host, which "
            "frees as much on the device. Every step reads them, so "
            f"{offload_speed(budget.host_weights_bytes)}. vLLM does not clamp for "
            f"cpu_offload_gb.{offload_limit(config.settings, longest_len, config.model_limit)}",
        )
    for name in (*MISSING_FEATURES, "language_model_only"):
        if getattr(settings, name):
            yield Notice("flag_not_modelled", f"A check does not count {name}, so the real cache may differ.")
    yield from shape_notices(config.shape)
    if notice := _version_notice(config.release, budget.basis):
        yield notice


@lru_cache(maxsize=256)
def _version_notice(release: Release, basis: Basis) -> Notice | None:
    """A newer version than is known makes the verdict unknown, and is worded with that."""
    if release.number < OLDEST:
        return Notice(
            "version_not_known",
            f"kvdash knows how vLLM sizes its cache from {Release(OLDEST)} on. For {release} it "
            "applies the nearest rules, so the real cache may differ by more than the range.",
        )
    if basis == "estimated" and release.is_known and not release.is_measured:
        message = f"The overheads of vLLM {release} are worked out from its source, not measured."
        return Notice("version_not_measured", f"{message} The cache's range allows for that.", "note")
    return None
