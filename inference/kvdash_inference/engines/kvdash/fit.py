"""Does it fit our engine? A pure function: it reads no environment, database or device."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from kvdash_inference.capacity import notices
from kvdash_inference.capacity.budget import Estimate, Measured
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.result import CheckResult, MemoryBreakdown, Notice, Verdict
from kvdash_inference.capacity.rounding import floor_ratio
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.kvdash.budget import RankBudget, stage_budgets
from kvdash_inference.engines.kvdash.defaults import resolve
from kvdash_inference.engines.kvdash.layout import PoolLayout, plan_layout
from kvdash_inference.engines.kvdash.notices import memory_in_use, offload_cost
from kvdash_inference.engines.kvdash.workspace import table_bytes
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB

_End = Callable[[Estimate], int]
_LOW, _LIKELY, _HIGH = (attrgetter(f"{end}_bytes") for end in ("low", "likely", "high"))


def fit(
    shape: ModelShape,
    settings: Settings,
    device: Device,
    count: int | None = None,
    measured: Sequence[Measured] = (),
    *,
    with_reasons: bool = True,
) -> CheckResult:
    """The check for `count` such devices. `measured` has an entry a stage, or one for all."""
    pool = _Pool.plan(shape, settings, device, count, measured)
    asked, longest = pool.settings.max_model_len, pool.longest(_LIKELY)
    verdict = pool.settings.verdict(longest)
    if verdict == "clamped" and pool.at_length:
        pool = pool.at_length(longest)
    result = _report(pool, verdict, asked, longest)
    if result.assured_model_len >= asked or not with_reasons:
        return result
    return replace(result, warnings=(*_reasons(result, pool), *result.warnings))


class _Pool(NamedTuple):
    shape: ModelShape
    settings: EngineSettings
    device: Device
    layout: PoolLayout
    budgets: list[RankBudget]
    tightest: RankBudget
    at_length: Callable[[int], "_Pool"] | None
    """Plans again, if block tables or an unchunked prefill make the budget depend on the length."""

    @classmethod
    def plan(
        cls, shape: ModelShape, asked: Settings, device: Device, count: int | None, measured: Sequence[Measured]
    ) -> "_Pool":
        def at_length(tokens: int) -> _Pool:
            return cls.plan(shape, replace(asked, max_model_len=tokens), device, count, measured)

        settings = resolve(asked, shape, device, count)
        layout = plan_layout(shape, settings)
        budgets = stage_budgets(shape, settings, device, layout, measured)
        tightest = min(budgets, key=lambda budget: (budget.num_blocks, -budget.excess_bytes, -budget.weights_bytes))
        depends_on_length = tightest.cache_and_tables or not settings.enable_chunked_prefill
        moves = tightest.basis == "estimated" and depends_on_length
        return cls(shape, settings, device, layout, budgets, tightest, at_length if moves else None)

    def usable_blocks(self, end: _End) -> int:
        """The tightest rank's blocks, less the null block, which is never handed out."""
        return max(0, min(budget.blocks(end(budget.cache)) for budget in self.budgets) - 1)

    def longest(self, end: _End) -> int:
        limit, at_length, layout = self.shape.max_model_len, self.at_length, self.layout
        if at_length is None:
            return layout.longest_request(self.usable_blocks(end), limit)

        def usable_at(tokens: int) -> int:
            if not self.settings.enable_chunked_prefill:
                return at_length(tokens).usable_blocks(end)
            tables_bytes = table_bytes(layout, self.settings, self.device, tokens)
            rooms = [(budget, budget.cache_and_tables) for budget in self.budgets]
            blocks = min(budget.blocks(end(room) - tables_bytes) for budget, room in rooms if room)
            return max(0, blocks - 1)

        # A longer length leaves a smaller pool, so the answer lies between what these two hold.
        if (least := layout.longest_request(usable_at(limit), limit)) == limit:
            return limit
        longer = range(least + 1, layout.longest_request(usable_at(least + 1), limit) + 1)
        return least + bisect_left(
            longer, True, key=lambda tokens: layout.blocks_for_request(tokens) > usable_at(tokens)
        )


def _report(pool: _Pool, verdict: Verdict, asked: int, longest: int) -> CheckResult:
    settings, layout, budget = pool.settings, pool.layout, pool.tightest
    length = longest if verdict == "clamped" else asked
    usable_blocks, request_blocks = pool.usable_blocks(_LIKELY), layout.blocks_for_request(length)
    cache_bytes = budget.cache.likely_bytes
    return CheckResult(
        verdict=verdict,
        engine="kvdash",
        dtype=settings.dtype,
        basis=budget.basis,
        asked_max_model_len=asked,
        max_model_len=None if verdict == "refused" else length,
        longest_model_len=longest,
        assured_model_len=pool.longest(_LOW) if budget.basis == "estimated" else longest,
        weights_bytes=budget.weights_bytes,
        kv_available_bytes=cache_bytes,
        kv_available_range_bytes=(budget.cache.low_bytes, budget.cache.high_bytes),
        kv_needed_bytes=layout.blocks_for_request(asked) * budget.block_bytes,
        host_weights_bytes=budget.offload.host_bytes,
        host_cache_bytes=int(settings.kv_offloading_size * GIB) // settings.parallelism.ranks,
        block_size=layout.block_size,
        num_blocks=budget.num_blocks,
        kv_tokens=usable_blocks * length // request_blocks,
        max_concurrency=floor_ratio(usable_blocks, request_blocks),
        assured_concurrency=floor_ratio(pool.usable_blocks(_LOW), request_blocks),
        memory=MemoryBreakdown(
            pool.device.memory_bytes,
            budget.weights_bytes,
            budget.activation_bytes,
            budget.overhead_bytes,
            cache_bytes,
            **(budget.measured.bases() if budget.measured else {}),
        ),
        settings=settings.to_json(),
        warnings=tuple(_caveats(pool, longest)),
    )


def _reasons(result: CheckResult, pool: _Pool) -> Iterator[Notice]:
    budget = pool.tightest
    if result.verdict != "fits":
        yield notices.shortfall(
            result,
            limit_tokens=pool.shape.max_model_len,
            allowed_bytes=budget.allowed_bytes,
            excess_bytes=budget.excess_bytes,
            freed_bytes=budget.offload.freed_bytes,
        )
    if result.basis == "estimated":
        yield from notices.uncertainty(result, pool.longest(_HIGH))


def _caveats(pool: _Pool, longest: int) -> Iterator[Notice]:
    settings, device, budget = pool.settings, pool.device, pool.tightest
    limited_by_others = budget.excess_bytes or not settings.kv_cache_memory_bytes
    takes_all_free = budget.allowed_bytes == device.usable_bytes < device.memory_bytes
    if not device.is_cpu and limited_by_others and takes_all_free:
        yield memory_in_use(device)
    if settings.cpu_offload_gb:
        limit = notices.offload_limit(settings, longest, pool.shape.max_model_len)
        yield offload_cost(budget.offload, device, limit)
    yield from notices.shape_notices(pool.shape)
