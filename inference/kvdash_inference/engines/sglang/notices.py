"""The words of a check for SGLang: why it stops or serves less, and what else to know."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

from kvdash_inference.capacity.notices import offload_limit, offload_speed, offload_unused, shape_notices, shortfall
from kvdash_inference.capacity.result import CLAMP_CODE, WARM_UP_CODE, CheckResult, Notice
from kvdash_inference.engines.sglang.budget import SglangBudget
from kvdash_inference.engines.sglang.config import SglangConfig
from kvdash_inference.engines.sglang.headroom import table_bytes
from kvdash_inference.engines.sglang.pools import Pools, SglangLayout
from kvdash_inference.engines.sglang.versions import NEWEST, OLDEST, SglangRelease
from kvdash_inference.hardware.units import format_bytes


def reason(config: SglangConfig, budget: SglangBudget, result: CheckResult, *, excess_bytes: int) -> Notice:
    """Why a result is refused or clamped."""
    is_given = result.basis == "exact"
    notice = shortfall(
        result,
        limit_tokens=config.model_limit,
        allowed_bytes=config.device.usable_bytes if is_given else result.budget_bytes,
        excess_bytes=min(excess_bytes, result.kv_available_bytes) if is_given else 0,
        freed_bytes=budget.host_weights_bytes,
    )
    if notice.code == CLAMP_CODE:
        return replace(notice, message=f"{_clamp(config, result)} {_why_clamped(config, result, notice)}")
    if notice.code == "no_memory_for_cache" and (least := _least_fraction(config, budget)) < 1:
        share = config.settings.gpu_memory_utilization
        headline = f"--mem-fraction-static is {share:.3g}, and the weights alone need {least:.3g}."
        message = f"SGLang stops, because {headline} Raise it, to leave room for a pool too. {notice.message}"
        return replace(notice, message=message, headline=headline)
    # Its length cannot be "auto". Left out, it is the model's own limit.
    return replace(notice, message=notice.message.replace("set it to auto", "leave it out"))


def table_too_large(config: SglangConfig, pools: Pools, outside_bytes: int) -> Notice:
    size = format_bytes(table_bytes(config, pools))
    headline = f"SGLang's table of requests takes {size}, and {format_bytes(outside_bytes)} is left for it."
    return Notice(
        "request_table_too_large",
        f"{headline} It has a row of {config.settings.max_model_len:,} tokens for each of "
        f"{pools.requests:,} requests, and lies outside --mem-fraction-static, so the start runs "
        "out of memory. Lower --context-length or --max-running-requests.",
        "error",
        headline,
    )


def warm_up_risk(config: SglangConfig, short_bytes: int) -> Notice:
    return Notice(
        WARM_UP_CODE,
        "SGLang may run out of memory after it has allocated its pool: what --mem-fraction-static "
        f"leaves free is about {format_bytes(short_bytes)} short of what activations, CUDA graphs "
        "and its table of requests need. Lower that fraction, --chunked-prefill-size or "
        "--max-running-requests.",
    )


def caveats(plan: SglangLayout, budget: SglangBudget, pools: Pools, longest_len: int) -> Iterator[Notice]:
    config, settings = plan.config, plan.config.settings
    if budget.host_weights_bytes:
        yield Notice(
            "weight_offload_cost",
            f"Weight offload keeps {format_bytes(budget.host_weights_bytes)} on the host. Every "
            f"step reads them, so {offload_speed(budget.host_weights_bytes)}."
            f"{offload_limit(settings, longest_len, config.model_limit)}",
        )
    if settings.cpu_offload_gb and config.device.has_unified_memory:
        yield offload_unused(config.device)
    if settings.kv_cache_memory_bytes and pools.tokens:
        message = f"SGLang has no flag for the cache's bytes. --max-total-tokens {pools.tokens} asks for this pool."
        yield Notice("cache_given_in_bytes", message)
    if config.static_share != settings.gpu_memory_utilization:
        yield Notice(
            "fraction_cut",
            "With AITER and a context over 8,192 tokens, SGLang cuts --mem-fraction-static "
            f"to {config.static_share:.3g}.",
            "note",
        )
    if pools.window_tokens or pools.state_slots:
        yield Notice("pools_fixed", _other_pool(plan, pools), "note")
    yield from shape_notices(config.shape)
    if config.release.number[:2] < OLDEST[:2]:
        known = f"kvdash knows SGLang {SglangRelease(OLDEST)} to {SglangRelease(NEWEST)}"
        yield Notice("version_not_known", f"{known}, and applies the oldest one's rules to {config.release}.")


def _clamp(config: SglangConfig, result: CheckResult) -> str:
    return (
        f"SGLang starts, and still reports a context of {result.asked_max_model_len:,} tokens, but "
        f"its pool holds a request of at most {result.longest_model_len:,}. It rejects a longer "
        "prompt, and ends an answer early at that length."
    )


def _why_clamped(config: SglangConfig, result: CheckResult, general: Notice) -> str:
    if config.limits_tokens_to(result.kv_tokens):
        return f"--max-total-tokens holds the pool to {result.kv_tokens:,} tokens."
    return general.message.partition(". ")[2]


def _least_fraction(config: SglangConfig, budget: SglangBudget) -> float:
    """As it is typed, rounded up to thousandths."""
    typed = config.settings.gpu_memory_utilization
    for_weights_bytes = config.device.memory_bytes * typed - budget.overhead_bytes
    return ceil(1000 * typed * budget.weights_bytes / for_weights_bytes) / 1000 if for_weights_bytes > 0 else 1


def _other_pool(plan: SglangLayout, pools: Pools) -> str:
    if plan.state:
        return (
            f"Recurrent state has a pool of its own, of {pools.state_slots:,} slots. A request "
            f"takes {plan.state.slots_per_request}, so at most {pools.requests:,} run at once."
        )
    size = format_bytes(int(pools.window_tokens * plan.costs.window_bytes))
    return f"Window layers have a pool of their own, of {pools.window_tokens:,} tokens ({size})."
