"""Does it fit our engine? A pure function: it reads no environment, database or device."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter

from kvdash_inference.capacity.budget import Budget, Measured, stage_budgets
from kvdash_inference.capacity.defaults import EngineSettings, resolve
from kvdash_inference.capacity.layout import plan_layout
from kvdash_inference.capacity.notices import explain
from kvdash_inference.capacity.result import CheckResult, MemoryBreakdown, Verdict
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.workspace import Estimate
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB

_LOW, _LIKELY, _HIGH = attrgetter("low_bytes"), attrgetter("likely_bytes"), attrgetter("high_bytes")


def fit(
    shape: ModelShape, settings: Settings, device: Device, count: int | None = None, measured: Sequence[Measured] = ()
) -> CheckResult:
    """The check for `count` such devices. `measured` has one entry for each pipeline stage, or one for all."""
    resolved = resolve(settings, shape, device, count)
    layout = plan_layout(shape, resolved)
    budgets = stage_budgets(shape, resolved, device, layout, measured)
    asked, limit = resolved.max_model_len, shape.max_model_len

    def budgets_at(tokens: int) -> list[Budget]:
        at_length = resolve(replace(settings, max_model_len=tokens), shape, device, count)
        return stage_budgets(shape, at_length, device, layout, measured)

    # Unchunked prefill widens the step with the length, and the CPU's default cache grows with it.
    moves = not resolved.enable_chunked_prefill or (device.is_cpu and not resolved.kv_cache_memory_bytes)
    moves = moves and not measured

    def longest_at(end: Callable[[Estimate], int]) -> int:
        if not moves:
            return layout.longest_request(_usable_blocks(budgets, end), limit)
        lengths = range(1, limit + 1)
        return bisect_left(
            lengths, True, key=lambda n: layout.blocks_for_request(n) > _usable_blocks(budgets_at(n), end)
        )

    longest = longest_at(_LIKELY)
    verdict: Verdict = "fits" if asked <= longest else "clamped" if resolved.may_clamp and longest else "refused"
    if moves and verdict == "clamped":
        budgets = budgets_at(longest)
    tightest = min(budgets, key=lambda budget: (budget.num_blocks, -budget.excess_bytes, -budget.weights_bytes))
    estimated = tightest.basis == "estimated"
    length = longest if verdict == "clamped" else asked
    usable_blocks, request_blocks = _usable_blocks(budgets, _LIKELY), layout.blocks_for_request(length)
    result = CheckResult(
        verdict=verdict,
        engine="kvdash",
        dtype=resolved.dtype,
        basis=tightest.basis,
        asked_max_model_len=asked,
        max_model_len=None if verdict == "refused" else length,
        longest_model_len=longest,
        assured_model_len=longest_at(_LOW) if estimated else longest,
        weights_bytes=tightest.weights_bytes,
        kv_available_bytes=tightest.cache.likely_bytes,
        kv_available_range_bytes=(tightest.cache.low_bytes, tightest.cache.high_bytes),
        kv_needed_bytes=layout.blocks_for_request(asked) * tightest.block_bytes,
        host_weights_bytes=tightest.offload.host_bytes,
        host_cache_bytes=_host_cache_bytes(resolved),
        block_size=layout.block_size,
        num_blocks=tightest.num_blocks,
        kv_tokens=usable_blocks * length // request_blocks,
        # Rounded down, since it is a promise.
        max_concurrency=100 * usable_blocks // request_blocks / 100,
        memory=_breakdown(device, tightest),
        settings={name: value for name, value in vars(resolved).items() if name != "may_clamp"},
    )
    hopeful_len = longest_at(_HIGH) if estimated and verdict != "fits" else longest
    return replace(result, warnings=tuple(explain(result, shape, resolved, device, tightest, hopeful_len)))


def _usable_blocks(budgets: list[Budget], end: Callable[[Estimate], int]) -> int:
    """The tightest rank's blocks, less the null block, which is never handed out."""
    return max(0, min(budget.blocks(end(budget.cache)) for budget in budgets) - 1)


def _host_cache_bytes(settings: EngineSettings) -> int:
    return int(settings.kv_offloading_size * GIB) // (settings.tensor_parallel_size * settings.pipeline_parallel_size)


def _breakdown(device: Device, budget: Budget) -> MemoryBreakdown:
    return MemoryBreakdown(
        device.memory_bytes,
        budget.weights_bytes,
        budget.activation_bytes,
        budget.overhead_bytes,
        budget.cache.likely_bytes,
    )
