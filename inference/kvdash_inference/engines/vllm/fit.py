"""Would this release of vLLM start, and what would it log? Its waste is part of the answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.notices import shortfall, uncertainty
from kvdash_inference.capacity.result import CheckResult, MemoryBreakdown, Notice, Verdict
from kvdash_inference.capacity.rounding import floor_ratio
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.vllm import notices
from kvdash_inference.engines.vllm.budget import StageBudget, stage_budgets
from kvdash_inference.engines.vllm.config import VllmConfig, resolve_config
from kvdash_inference.engines.vllm.pool import PoolPlan, plan_pool
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB


def fit(request: FitRequest) -> CheckResult:
    config = resolve_config(request)
    sizing = _Sizing.plan(config, request.measured)
    result = _report(sizing)
    if request.with_reasons and result.assured_model_len < result.asked_max_model_len:
        result = replace(result, warnings=(*_reasons(sizing, result), *result.warnings))
    asked = request.settings.max_model_len
    if result.verdict == "fits" and isinstance(asked, int) and asked > result.asked_max_model_len:
        return _clamped_to_draft(result, asked)
    return result


def _clamped_to_draft(result: CheckResult, asked_len: int) -> CheckResult:
    draft_len = result.asked_max_model_len
    return replace(
        result,
        verdict="clamped",
        asked_max_model_len=asked_len,
        assured_model_len=min(result.assured_model_len, draft_len),
        warnings=(notices.clamp_to_draft(asked_len, draft_len), *result.warnings),
    )


class _Sizing(NamedTuple):
    config: VllmConfig
    pool: PoolPlan
    budgets: list[StageBudget]
    tightest: StageBudget
    block_bytes: int
    """On the tightest stage."""
    excess_bytes: int
    """By how much a given cache overflows the device."""
    obstacle: Notice | None
    block_counts: tuple[int, int, int]
    """At the low end of the budget's range, as is likely, and at the high end."""

    @classmethod
    def plan(cls, config: VllmConfig, measured: Sequence[Measured]) -> "_Sizing":
        pool = plan_pool(config)
        budgets = stage_budgets(config, pool, measured)
        # A stage whose layers hold no cache limits nothing.
        stages = [stage for stage in zip(budgets, pool.stage_block_bytes, strict=True) if stage[1]]
        tightest, block_bytes = min(stages, key=_tightness)
        excess_bytes = 0
        given_bytes = tightest.cache.likely_bytes if tightest.basis == "exact" else 0
        if given_bytes:
            # Whether the device holds a given cache depends on the heaviest stage.
            tightest = tightest._replace(weights_bytes=max(budget.weights_bytes for budget in budgets))
        # Only the weights are known well enough to refuse on,
        # but the way out has to leave room for the rest too.
        if given_bytes and given_bytes + tightest.weights_bytes > config.device.usable_bytes:
            excess_bytes = min(given_bytes, -min(budget.spare_bytes for budget in budgets))
        obstacle = None if excess_bytes else notices.budget_beyond_free_memory(config, tightest)
        if excess_bytes or obstacle:
            return cls(config, pool, budgets, tightest, block_bytes, excess_bytes, obstacle, (0, 0, 0))
        low = min(budget.cache.low_bytes // size_bytes for budget, size_bytes in stages)
        high = min(budget.cache.high_bytes // size_bytes for budget, size_bytes in stages)
        counts = low, tightest.cache.likely_bytes // block_bytes, high
        return cls(config, pool, budgets, tightest, block_bytes, 0, None, counts)

    def longest(self, num_blocks: int) -> int:
        usable_blocks = num_blocks - self.config.release.sets_null_block_aside
        return self.pool.longest_request(usable_blocks, self.config.model_limit)

    def lacks_state_blocks(self, num_blocks: int) -> bool:
        config = self.config
        is_enforced = config.shape.has_state and config.release.needs_a_block_per_sequence and config.has_decode_graphs
        return is_enforced and config.settings.max_num_seqs > self.blocks_at_capture(num_blocks)

    def blocks_at_capture(self, num_blocks: int) -> int:
        """While vLLM sets up its graphs, the extensible cache still has its upper bound."""
        return num_blocks + self.tightest.beyond_cache_bytes // self.block_bytes


def _tightness(stage: tuple[StageBudget, int]) -> tuple[int, int, int]:
    budget, block_bytes = stage
    return budget.cache.likely_bytes // block_bytes, -block_bytes, -budget.weights_bytes


def _report(sizing: _Sizing) -> CheckResult:
    config, pool, budget = sizing.config, sizing.pool, sizing.tightest
    settings = config.settings
    low_blocks, num_blocks, _ = sizing.block_counts
    asked, longest = settings.max_model_len, sizing.longest(num_blocks)
    assured = longest if low_blocks == num_blocks else sizing.longest(low_blocks)
    verdict: Verdict = "refused" if sizing.lacks_state_blocks(num_blocks) else settings.verdict(longest)
    length = longest if verdict == "clamped" else asked
    request_blocks = pool.blocks_for_request(length) + pool.unchecked_blocks
    concurrency = num_blocks / request_blocks
    risks = () if verdict == "refused" else notices.warm_up_risk(settings, sizing.budgets)
    return CheckResult(
        verdict=verdict,
        engine="vllm",
        engine_version=str(config.release),
        dtype=settings.dtype,
        basis=budget.basis,
        asked_max_model_len=asked,
        max_model_len=None if verdict == "refused" else length,
        longest_model_len=longest,
        assured_model_len=0 if sizing.lacks_state_blocks(low_blocks) else assured,
        weights_bytes=budget.weights_bytes,
        kv_available_bytes=budget.cache.likely_bytes,
        kv_available_range_bytes=(budget.cache.low_bytes, budget.cache.high_bytes),
        kv_needed_bytes=pool.blocks_for_request(asked) * sizing.block_bytes,
        host_weights_bytes=budget.host_weights_bytes,
        host_cache_bytes=int(settings.kv_offloading_size * GIB)
        // (settings.tensor_parallel_size * settings.pipeline_parallel_size),
        block_size=pool.block_size,
        num_blocks=num_blocks,
        kv_tokens=_logged_tokens(config, pool, num_blocks, concurrency * length),
        max_concurrency=round(concurrency, 2),
        # vLLM's own figure counts the null block, which holds no request.
        assured_concurrency=floor_ratio(max(0, low_blocks - 1), request_blocks),
        memory=_breakdown(config.device, budget),
        settings=settings.to_json(),
        warnings=(*risks, *notices.caveats(config, budget, longest)),
        uncounted=tuple(notices.uncounted(config)),
    )


def _reasons(sizing: _Sizing, result: CheckResult) -> Iterator[Notice]:
    config, budget = sizing.config, sizing.tightest
    low_blocks, num_blocks, high_blocks = sizing.block_counts
    has_length = config.settings.verdict(result.longest_model_len) != "refused"
    if sizing.obstacle:
        yield sizing.obstacle
    elif result.verdict == "refused" and has_length:
        yield notices.too_few_blocks(
            config.settings.max_num_seqs, *map(sizing.blocks_at_capture, (num_blocks, low_blocks))
        )
    elif result.verdict != "fits":
        yield shortfall(
            result,
            limit_tokens=config.model_limit,
            allowed_bytes=config.device.usable_bytes if sizing.excess_bytes else budget.allowed_bytes,
            excess_bytes=sizing.excess_bytes,
            freed_bytes=budget.host_weights_bytes,
        )
    if result.basis == "estimated" and not sizing.lacks_state_blocks(high_blocks):
        yield from uncertainty(result, sizing.longest(high_blocks))


def _logged_tokens(config: VllmConfig, pool: PoolPlan, num_blocks: int, concurrent_tokens: float) -> int:
    if config.release.reports_tokens_by_concurrency:
        # vLLM multiplies the unrounded double and truncates,
        # which exact arithmetic would miss by one now and then.
        return int(concurrent_tokens)
    # Without prefix caching a state's block counts as `max_model_len` tokens.
    smallest_block = pool.block_size
    if config.shape.has_state and not config.settings.enable_prefix_caching:
        smallest_block = min(smallest_block, config.settings.max_model_len)
    return num_blocks // pool.group_count * smallest_block


def _breakdown(device: Device, budget: StageBudget) -> MemoryBreakdown:
    activation_bytes = budget.footprint.activations.first_start_bytes
    return MemoryBreakdown(
        device.memory_bytes,
        budget.weights_bytes,
        activation_bytes,
        budget.overhead_bytes,
        budget.cache.likely_bytes,
        budget.weights_basis,
    )
