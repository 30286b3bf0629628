"""The words that go with a check for vLLM: why it would not start, and what could go wrong if it does."""

from collections.abc import Iterator
from dataclasses import dataclass

from kvdash_inference.capacity.notices import shape_notices
from kvdash_inference.capacity.result import CLAMP_CODE, Notice
from kvdash_inference.foreign.vllm.budget import StageBudget
from kvdash_inference.foreign.vllm.launch import Launch
from kvdash_inference.foreign.vllm.overheads import context_bytes
from kvdash_inference.foreign.vllm.versions import MEASURED, NEWEST, OLDEST, Release
from kvdash_inference.hardware.units import format_bytes

WARM_UP_CODE = "warm_up_may_run_out"
TOO_FEW_BLOCKS_CODE = "too_few_blocks_for_sequences"

_UNMEASURED = f"Overheads were measured on vLLM {Release(MEASURED)} only; for {{}} they follow its source, and the range is wider."
_UNKNOWN = (
    f"kvdash knows vLLM {Release(OLDEST)} to {Release(NEWEST)}, and measured its overheads on {Release(MEASURED)} only. "
    "For {} it applies the rules of the nearest known version, which may differ."
)


@dataclass(frozen=True)
class Sizing:
    """What the fit found, on the stage that limits it."""

    launch: Launch
    budget: StageBudget
    needed_bytes: int
    num_blocks: int
    longest_len: int


def device_refusal(launch: Launch, budgets: list[StageBudget]) -> Notice | None:
    """What stops a start whatever its length."""
    settings, device = launch.settings, launch.device
    heaviest = max(budgets, key=lambda budget: budget.weights_bytes)
    if (given_bytes := settings.kv_cache_memory_bytes) and given_bytes + heaviest.weights_bytes > device.usable_bytes:
        return Notice(
            "cache_exceeds_device",
            f"kv_cache_memory_bytes asks for {format_bytes(given_bytes)}, but weights take "
            f"{format_bytes(heaviest.weights_bytes)} of the device's {format_bytes(device.usable_bytes)}. "
            "Lower it, or use more or larger devices or smaller weights.",
        )
    if heaviest.allowed_bytes > (free_bytes := device.usable_bytes - context_bytes(launch)):
        return Notice(
            "device_memory_in_use",
            f"gpu_memory_utilization {settings.gpu_memory_utilization:g} asks for "
            f"{format_bytes(heaviest.allowed_bytes)}, but only about {format_bytes(max(0, free_bytes))} is free once "
            "CUDA has started, so vLLM stops. Lower it, or stop what else holds the device.",
        )
    return None


def length_refusal(sizing: Sizing) -> Notice:
    launch, budget, longest = sizing.launch, sizing.budget, sizing.longest_len
    asked = launch.settings.max_model_len
    limit = f"The longest length that fits is {longest:,} tokens." if longest else "No length fits."
    if asked > launch.model_limit:
        cause = f"{asked:,} tokens are more than the model's own limit of {launch.model_limit:,}."
        return Notice("length_over_model_limit", f"{cause} {limit} Lower max_model_len, or set it to auto.")
    if not budget.cache.likely_bytes:
        return Notice(
            "no_memory_for_cache",
            f"No memory is left for the cache: of the {format_bytes(budget.allowed_bytes)} that vLLM may use, weights "
            f"take {format_bytes(budget.weights_bytes)}, and activations and overhead "
            f"{format_bytes(budget.activation_bytes + budget.overhead_bytes)}. The host contributes 0 B, because "
            "attention reads device memory only. Use more or larger devices, smaller weights or weight offload.",
        )
    return Notice("kv_cache_too_small", f"{_shortfall(sizing)} {limit} Lower max_model_len, or give the cache more.")


def clamp(sizing: Sizing) -> Notice:
    change = f"from {sizing.launch.settings.max_model_len:,} to {sizing.longest_len:,} tokens"
    return Notice(CLAMP_CODE, f"max_model_len was clamped {change}, the longest that fits. {_shortfall(sizing)}")


def sequences_refusal(sizing: Sizing) -> Notice:
    return Notice(
        TOO_FEW_BLOCKS_CODE,
        f"The length fits, but max_num_seqs ({sizing.launch.settings.max_num_seqs:,}) is more than the cache's "
        f"{sizing.num_blocks:,} blocks, and vLLM needs a block of state for each sequence to capture its CUDA graphs. "
        f"Lower max_num_seqs to {sizing.num_blocks:,} or less.",
    )


def uncertain_verdict(budget: StageBudget, assured_len: int) -> Notice:
    assured = f"{assured_len:,} tokens fit even at the low end" if assured_len else "Nothing starts at the low end"
    return Notice(
        "verdict_uncertain",
        f"The cache budget is an estimate, from {format_bytes(budget.cache.low_bytes)} to "
        f"{format_bytes(budget.cache.high_bytes)}, and the verdict turns within that range. "
        f"{assured}; a real start settles it.",
    )


def warm_up_risk(budgets: list[StageBudget]) -> Notice | None:
    budget = min(budgets, key=lambda budget: budget.outside_bytes - budget.warm_up_bytes)
    if budget.warm_up_bytes <= budget.outside_bytes:
        return None
    setting = "kv_cache_memory_bytes" if budget.basis == "exact" else "gpu_memory_utilization"
    return Notice(
        WARM_UP_CODE,
        "vLLM may run out of memory after its cache check has passed: what is left outside the budget is about "
        f"{format_bytes(budget.warm_up_bytes - budget.outside_bytes)} short of what CUDA graphs and the sampler's "
        f"warm-up need. Lower {setting} or max_num_seqs, or turn on enforce_eager.",
    )


def caveats(launch: Launch, budget: StageBudget) -> Iterator[Notice]:
    release = launch.release
    if not release.is_known:
        yield Notice("version_not_known", _UNKNOWN.format(release))
    elif budget.basis == "estimated" and not release.is_measured:
        yield Notice("version_not_measured", _UNMEASURED.format(release))
    if budget.host_weights_bytes:
        yield Notice(
            "weight_offload_cost",
            f"Weight offload keeps {format_bytes(budget.host_weights_bytes)} on the host, and every step reads it "
            "over the host link. It frees that much on the device; the cache itself never moves.",
        )
    yield from shape_notices(launch.shape)


def _shortfall(sizing: Sizing) -> str:
    settings = sizing.launch.settings
    offload = (
        " cpu_offload_gb moves weights, not cache, and vLLM does not clamp for it." if settings.cpu_offload_gb else ""
    )
    host_cache = " kv_offloading_size keeps evicted blocks, and adds no context." if settings.kv_offloading_size else ""
    return (
        f"One request of {settings.max_model_len:,} tokens needs {format_bytes(sizing.needed_bytes)} of cache, but the "
        f"device-only limit is {format_bytes(sizing.budget.cache.likely_bytes)}. The device contributes all of that "
        f"and the host 0 B, because attention reads active context from device memory only.{offload}{host_cache}"
    )
