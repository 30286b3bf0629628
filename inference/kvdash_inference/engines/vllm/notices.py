"""The words of a check for vLLM: why it would not start, and what could go wrong if it does."""

from collections.abc import Iterator
from functools import lru_cache

from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.notices import offload_limit, offload_speed, offload_unused, shape_notices
from kvdash_inference.capacity.result import (
    CLAMP_CODE,
    CUT_GROUP_CODE,
    FEW_BLOCKS_CODE,
    WARM_UP_CODE,
    Basis,
    Notice,
    Uncounted,
)
from kvdash_inference.capacity.settings import given_cache
from kvdash_inference.engines.vllm import cache_formats
from kvdash_inference.engines.vllm.budget import StageBudget
from kvdash_inference.engines.vllm.config import VllmConfig, default_length
from kvdash_inference.engines.vllm.kernels import cut_group
from kvdash_inference.engines.vllm.speculation import WITH_A_CHECKPOINT, WITHOUT_WEIGHTS
from kvdash_inference.engines.vllm.versions import MEASURED, OLDEST, Release
from kvdash_inference.hardware.units import format_bytes

_ROCM_NOT_MEASURED = Notice(
    "card_not_measured",
    "No start of vLLM on an AMD card was measured, so the cache's range is wider than on NVIDIA's.",
    "note",
)


def budget_beyond_free_memory(config: VllmConfig, budget: StageBudget) -> Notice | None:
    """vLLM stops before it loads anything."""
    free_bytes = config.device.usable_bytes - budget.footprint.context_bytes
    if config.is_extensible or budget.allowed_bytes <= free_bytes:
        return None
    return Notice(
        "device_memory_in_use",
        f"gpu_memory_utilization {config.settings.gpu_memory_utilization:g} asks for "
        f"{format_bytes(budget.allowed_bytes)}, but only about {format_bytes(max(0, free_bytes))} "
        "is free once CUDA has started, so vLLM stops. Lower it, or stop what else holds the "
        "device.",
    )


def too_few_blocks(sequences: int, num_blocks: int, assured_blocks: int) -> Notice:
    """`assured_blocks` are those at the low end of the budget's range."""
    cause = f"max_num_seqs ({sequences:,}) is more than the {num_blocks:,} blocks that the cache starts with"
    return Notice(
        FEW_BLOCKS_CODE,
        f"The length fits, but {cause}, and vLLM needs a block of state for each sequence to "
        f"capture its CUDA graphs. Lower max_num_seqs to {max(1, assured_blocks):,} or less.",
        "error",
        f"{cause}.",
    )


def warm_up_risk(settings: EngineSettings, budgets: list[StageBudget]) -> Iterator[Notice]:
    if (spare_bytes := min(budget.spare_bytes for budget in budgets)) < 0:
        setting = given_cache(vars(settings)) or "gpu_memory_utilization"
        yield Notice(
            WARM_UP_CODE,
            "vLLM may run out of memory after its cache check has passed: what is left outside "
            f"the budget is about {format_bytes(-spare_bytes)} short of what CUDA graphs and the "
            f"sampler's warm-up need. Lower {setting} or max_num_seqs, or turn on enforce_eager.",
        )


def clamp_to_draft(asked_len: int, draft_len: int) -> Notice:
    change = f"max_model_len was clamped from {asked_len:,} to {draft_len:,} tokens"
    return Notice(CLAMP_CODE, f"{change}, because vLLM serves no more than the draft model takes.")


def uncounted(config: VllmConfig) -> Iterator[Uncounted]:
    """What the settings ask for and the figures leave out."""
    settings, method = config.settings, config.settings.spec_method
    if not cache_formats.is_sized(settings.kv_cache_dtype, config.shape, settings.pipeline_parallel_size):
        subject = f"kv_cache_dtype {settings.kv_cache_dtype}"
        yield Uncounted(subject, "this format of the cache", changes_need=True)
    if method is None or method in WITHOUT_WEIGHTS:
        return
    if method == "mtp" and (config.drafter is None or settings.spec_model):
        yield Uncounted("spec_method mtp", "MTP heads that the model's own config does not describe")
    elif config.drafter is None and method in WITH_A_CHECKPOINT:
        yield Uncounted(str(settings.spec_model), "a draft model that it cannot find or read", code="draft_not_found")
    elif config.drafter is None:
        yield Uncounted(f"spec_method {method}", "this method of speculative decoding")
    elif method == "draft_model" and config.options.draft_tensor_size not in (None, settings.tensor_parallel_size):
        yield Uncounted("draft_tensor_parallel_size", "a draft model that is split otherwise than the model")
    elif method == "draft_model" and settings.pipeline_parallel_size > 1:
        yield Uncounted("pipeline_parallel_size", "a draft model on a pipeline", changes_need=True)


def caveats(config: VllmConfig, budget: StageBudget, longest_len: int) -> Iterator[Notice]:
    settings, limit = config.settings, config.model_limit
    if cut := cut_group(config.shape, settings.parallelism, config.release):
        yield Notice(
            CUT_GROUP_CODE,
            "vLLM is likely to stop while it loads the weights: the split ("
            f"{settings.parallelism}) leaves a rank {cut[0]:,} channels, and the "
            f"checkpoint is quantised in groups of {cut[1]}. Halve tensor_parallel_size and add pipeline stages, "
            "or, where experts are cut, turn on enable_expert_parallel.",
        )
    if settings.max_model_len == default_length(config.shape, limit) < limit:
        yield Notice(
            "length_below_model_limit",
            f"For a LongRoPE model vLLM stops at {settings.max_model_len:,} tokens unless "
            f"max_model_len names more. The model takes {limit:,}.",
        )
    if settings.max_model_len == config.draft_limit:
        message = f"vLLM stops at the draft model's limit of {config.draft_limit:,} tokens."
        yield Notice("length_below_model_limit", f"{message} The model takes {limit:,}.")
    if budget.host_weights_bytes:
        yield Notice(
            "weight_offload_cost",
            f"Weight offload keeps {format_bytes(budget.host_weights_bytes)} on the host, which "
            "frees as much on the device. Every step reads them, so "
            f"{offload_speed(budget.host_weights_bytes)}. vLLM does not clamp for "
            f"cpu_offload_gb.{offload_limit(config.settings, longest_len, config.model_limit)}",
        )
    if settings.cpu_offload_gb and config.device.has_unified_memory:
        yield offload_unused(config.device)
    if config.device.is_rocm and budget.basis == "estimated":
        yield _ROCM_NOT_MEASURED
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
        message = f"Most of vLLM's overheads were measured on {Release(MEASURED)}, and are carried over to {release}."
        return Notice("version_not_measured", f"{message} The cache's range already allows for that.", "note")
    return None
