"""Would this release of vLLM start, and what would it log? Its waste and its refusals are part of the answer."""

from collections.abc import Sequence

from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import CheckResult, MemoryBreakdown, Notice, Verdict
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.foreign.vllm import notices
from kvdash_inference.foreign.vllm.budget import StageBudget, stage_budgets
from kvdash_inference.foreign.vllm.launch import Launch, resolve_launch
from kvdash_inference.foreign.vllm.notices import Sizing
from kvdash_inference.foreign.vllm.pool import Pool, plan_pool
from kvdash_inference.foreign.vllm.versions import Release
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB


def fit(
    shape: ModelShape,
    settings: Settings,
    device: Device,
    count: int | None = None,
    measured: Sequence[Measured] = (),
    *,
    release: Release,
) -> CheckResult:
    launch = resolve_launch(shape, settings, device, count, release)
    pool, budgets = plan_pool(launch), stage_budgets(launch, measured)
    # A stage whose layers hold no cache limits nothing.
    stages = [
        (budget, size_bytes) for budget, size_bytes in zip(budgets, pool.stage_block_bytes, strict=True) if size_bytes
    ]
    budget, block_bytes = min(
        stages, key=lambda stage: (stage[0].cache.likely_bytes // stage[1], -stage[1], -stage[0].weights_bytes)
    )
    resolved, asked = launch.settings, launch.settings.max_model_len
    obstacle = notices.device_refusal(launch, budgets)
    num_blocks = 0 if obstacle else budget.cache.likely_bytes // block_bytes
    needed_bytes = pool.blocks_for_request(asked) * block_bytes
    sizing = Sizing(launch, budget, needed_bytes, num_blocks, _longest(launch, pool, num_blocks))
    verdict, reason = ("refused", obstacle) if obstacle else _decide(sizing)
    length = sizing.longest_len if verdict == "clamped" else asked
    concurrency = num_blocks / pool.blocks_for_request(length)
    assured_len, hopeful_len = (0, 0) if obstacle else _lengths_at_ends(launch, pool, stages)
    warnings = [
        reason,
        notices.warm_up_risk(budgets) if verdict != "refused" else None,
        notices.uncertain_verdict(budget, assured_len) if assured_len < asked <= hopeful_len else None,
        *notices.caveats(launch, budget),
    ]
    return CheckResult(
        verdict=verdict,
        engine="vllm",
        engine_version=str(release),
        dtype=resolved.dtype,
        basis=budget.basis,
        asked_max_model_len=asked,
        max_model_len=None if verdict == "refused" else length,
        longest_model_len=sizing.longest_len,
        assured_model_len=assured_len,
        weights_bytes=budget.weights_bytes,
        kv_available_bytes=budget.cache.likely_bytes,
        kv_available_range_bytes=(budget.cache.low_bytes, budget.cache.high_bytes),
        kv_needed_bytes=needed_bytes,
        host_weights_bytes=budget.host_weights_bytes,
        host_cache_bytes=int(resolved.kv_offloading_size * GIB) // (resolved.tensor_parallel_size * len(budgets)),
        block_size=pool.block_size,
        num_blocks=num_blocks,
        # vLLM multiplies the unrounded double and truncates, which exact arithmetic would miss by one now and then.
        kv_tokens=int(concurrency * length)
        if release.reports_tokens_by_concurrency
        else _tokens_by_blocks(sizing, pool),
        max_concurrency=round(concurrency, 2),
        memory=_breakdown(device, budget),
        settings={name: value for name, value in vars(resolved).items() if name != "may_clamp"},
        warnings=tuple(filter(None, warnings)),
    )


def _decide(sizing: Sizing) -> tuple[Verdict, Notice | None]:
    settings = sizing.launch.settings
    too_long = settings.max_model_len > sizing.longest_len
    if too_long and not (settings.may_clamp and sizing.longest_len):
        return "refused", notices.length_refusal(sizing)
    if _lacks_state_blocks(sizing.launch, sizing.num_blocks):
        return "refused", notices.sequences_refusal(sizing)
    return ("clamped", notices.clamp(sizing)) if too_long else ("fits", None)


def _longest(launch: Launch, pool: Pool, num_blocks: int) -> int:
    return pool.longest_request(num_blocks - launch.release.sets_null_block_aside, launch.model_limit)


def _lacks_state_blocks(launch: Launch, num_blocks: int) -> bool:
    checked = launch.release.needs_a_block_per_sequence and not launch.settings.enforce_eager
    return checked and launch.settings.max_num_seqs > num_blocks and launch.shape.has_state


def _lengths_at_ends(launch: Launch, pool: Pool, stages: list[tuple[StageBudget, int]]) -> tuple[int, int]:
    """The longest lengths that would start at the low and at the high end of the budget's range."""
    low = min(budget.cache.low_bytes // block_bytes for budget, block_bytes in stages)
    high = min(budget.cache.high_bytes // block_bytes for budget, block_bytes in stages)
    assured, hopeful = (0 if _lacks_state_blocks(launch, n) else _longest(launch, pool, n) for n in (low, high))
    return assured, hopeful


def _tokens_by_blocks(sizing: Sizing, pool: Pool) -> int:
    """The figure of older releases. Without prefix caching a state's block counts as `max_model_len` tokens."""
    settings, smallest_block = sizing.launch.settings, pool.block_size
    if sizing.launch.shape.has_state and not settings.enable_prefix_caching:
        smallest_block = min(smallest_block, settings.max_model_len)
    return sizing.num_blocks // pool.group_count * smallest_block


def _breakdown(device: Device, budget: StageBudget) -> MemoryBreakdown:
    return MemoryBreakdown(
        device.memory_bytes,
        budget.weights_bytes,
        budget.activation_bytes,
        budget.overhead_bytes,
        budget.cache.likely_bytes,
    )
