"""Would this release of SGLang start, and what would it serve?

It does not compare its pool with the context length. It starts with whatever pool is left, and
turns longer requests away one by one, so a pool that is too small is a clamp and not a refusal.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kvdash_inference.capacity.notices import uncertainty
from kvdash_inference.capacity.result import CheckResult, MemoryBreakdown, Notice, Verdict
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.sglang import headroom, host_tier, notices
from kvdash_inference.engines.sglang.budget import SglangBudget, stage_budgets
from kvdash_inference.engines.sglang.config import SglangConfig, resolve_config
from kvdash_inference.engines.sglang.kernels import require_kernels
from kvdash_inference.engines.sglang.pools import Pools, SglangLayout, plan_pools
from kvdash_inference.engines.sglang.uncounted import find_uncounted
from kvdash_inference.engines.sglang.weights import stage_layers


def fit(request: FitRequest) -> CheckResult:
    config = resolve_config(request)
    require_kernels(config)
    host_tier.require_accepted(config)
    sizing = _PoolSizing.of(config, stage_budgets(config, request.measured))
    result = _report(sizing, request.version)
    if result.assured_model_len >= result.asked_max_model_len or not request.with_reasons:
        return result
    return replace(result, warnings=(*_reasons(sizing, result), *result.warnings))


def cache_holding(request: FitRequest, tokens: int) -> int | None:
    config = resolve_config(request)
    if config.limits_tokens_to(tokens):
        return None
    stages = stage_layers(len(config.shape.layers), config.parallelism.pipeline)
    return max(plan.cache_holding(tokens) for layers in stages if (plan := plan_pools(config, layers)))


class _PoolSizing(NamedTuple):
    """Of the pipeline stage with the fewest tokens, which all the others then have too."""

    config: SglangConfig
    plan: SglangLayout
    budget: SglangBudget
    low: Pools
    likely: Pools
    high: Pools
    outside_bytes: int
    """What is free beside the pools, on the stage that has the least."""
    host_tier_bytes: int
    obstacle: Notice | None
    """Why SGLang stops after it has allocated the pools, if it does."""

    @classmethod
    def of(cls, config: SglangConfig, budgets: list[SglangBudget]) -> "_PoolSizing":
        stages = [(plan, budget) for budget in budgets if (plan := plan_pools(config, budget.layers))]
        ends = [[plan.pools(size_bytes) for size_bytes in budget.cache] for plan, budget in stages]
        low, likely, high = map(min, zip(*ends, strict=True))
        tightest = min(range(len(stages)), key=lambda n: (ends[n][1], -stages[n][1].weights_bytes))
        plan, budget = stages[tightest]
        outside_bytes = min(each.outside_bytes for each in budgets)
        if outside_bytes < 0 or not all(each.cache.likely_bytes for each in budgets):
            return cls(config, plan, budget, Pools(), Pools(), high, outside_bytes, 0, None)
        pools_bytes = budget.cache.likely_bytes
        if config.limits_tokens_to(likely.tokens):
            pools_bytes = min(pools_bytes, plan.needed_bytes(likely.tokens))
            outside_bytes += budget.cache.likely_bytes - pools_bytes
        tier_bytes = host_tier.size_bytes(config, pools_bytes, outside_bytes)
        obstacle = host_tier.obstacle(config, tier_bytes, pools_bytes, outside_bytes)
        if config.device.has_unified_memory:
            outside_bytes -= tier_bytes
        if not obstacle and headroom.table_bytes(config, likely) > outside_bytes:
            obstacle = notices.table_too_large(config, likely, outside_bytes)
        return cls(config, plan, budget, low, likely, high, outside_bytes, tier_bytes, obstacle)

    def longest(self, pools: Pools) -> int:
        return 0 if self.obstacle else min(self.plan.longest_request(pools), self.config.model_limit)


def _report(sizing: _PoolSizing, version: str | None) -> CheckResult:
    config, plan, budget, pools = sizing.config, sizing.plan, sizing.budget, sizing.likely
    settings, parallelism = config.settings, config.parallelism
    asked, longest = settings.max_model_len, sizing.longest(pools)
    verdict: Verdict = "refused" if asked > config.model_limit else settings.verdict(longest)
    length = longest if verdict == "clamped" else asked
    short_bytes = headroom.needed_bytes(config, pools) - sizing.outside_bytes
    risks = [notices.warm_up_risk(config, short_bytes)] if short_bytes > 0 and verdict != "refused" else []
    requests = max(1, pools.requests or config.asked_requests or 1) * parallelism.attention_data
    return CheckResult(
        verdict=verdict,
        engine="sglang",
        engine_version=str(config.release),
        dtype=settings.dtype,
        basis=budget.basis,
        asked_max_model_len=asked,
        max_model_len=None if verdict == "refused" else length,
        longest_model_len=longest,
        assured_model_len=sizing.longest(sizing.low),
        weights_bytes=budget.weights_bytes,
        kv_available_bytes=budget.cache.likely_bytes,
        kv_available_range_bytes=(budget.cache.low_bytes, budget.cache.high_bytes),
        kv_needed_bytes=plan.needed_bytes(asked),
        host_weights_bytes=budget.host_weights_bytes,
        host_cache_bytes=sizing.host_tier_bytes,
        block_size=settings.block_size,
        num_blocks=pools.tokens // settings.block_size,
        kv_tokens=pools.tokens,
        max_concurrency=plan.concurrency(pools, length),
        assured_concurrency=plan.concurrency(sizing.low, length),
        memory=MemoryBreakdown(
            config.device.memory_bytes,
            budget.weights_bytes,
            activation_bytes=0,
            overhead_bytes=budget.overhead_bytes,
            cache_bytes=budget.cache.likely_bytes,
            weights_basis=budget.weights_basis,
        ),
        settings=settings.to_json() | {"max_num_seqs": requests},
        warnings=(*risks, *notices.caveats(plan, budget, pools, longest)),
        uncounted=tuple(find_uncounted(config, version, budget.weights_bytes)),
    )


def _reasons(sizing: _PoolSizing, result: CheckResult) -> Iterator[Notice]:
    config = sizing.config
    if sizing.obstacle and result.asked_max_model_len <= config.model_limit:
        yield sizing.obstacle
        return
    if result.verdict != "fits":
        yield notices.reason(config, sizing.budget, result, excess_bytes=max(0, -sizing.outside_bytes))
    if result.basis == "estimated":
        yield from uncertainty(result, sizing.longest(sizing.high))
