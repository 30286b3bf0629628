"""A replay, from a trace and a set-up to its report."""

import gc
from dataclasses import replace

import numpy as np

from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.replay import notes
from kvdash_inference.replay.curve import hit_rate_curve
from kvdash_inference.replay.report import Report, Spread
from kvdash_inference.replay.request import ReplayRequest
from kvdash_inference.replay.reuse import Visits, measure_reuse
from kvdash_inference.replay.setup import SimulatedEngine
from kvdash_inference.replay.simulation import Progress, Simulation
from kvdash_inference.replay.trace import Trace


def replay(
    trace: Trace, request: ReplayRequest, setup: SimulatedEngine, progress: Progress = lambda share: None
) -> Report:
    report = _one_at_a_time(trace, setup, serial=request.serial)
    if not request.serial:
        report = _scheduled(report, trace, setup, progress)
    return replace(
        report,
        warnings=tuple(notes.warnings(report, trace, request, setup)),
        assumptions=tuple(notes.assumptions(report, trace, setup)),
    )


def _one_at_a_time(trace: Trace, setup: SimulatedEngine, *, serial: bool) -> Report:
    """The tiers add up to one least-recently-used cache, whose most recent part is the device."""
    size, longest = setup.layout.block_size, setup.longest_tokens
    is_caching = setup.settings.enable_prefix_caching
    if serial and trace.format == "mooncake":
        lengths, asked_blocks = trace.prompt_tokens, float(trace.id_counts.sum())
        cached = np.full(len(lengths), is_caching)
        blocks = np.minimum(trace.id_counts, ceil_div(longest, size))[cached]
        visits = Visits(trace.first_keys(cached, blocks), blocks, blocks, blocks)
    else:
        lengths = trace.tokens
        served = lengths <= longest
        asked_blocks = int(trace.prompt_tokens[served].sum()) / size
        visits = Visits.of(trace, served & is_caching, size)
    reuse = measure_reuse(visits, setup.layout)

    def hit_rate(host_blocks: int) -> float:
        return reuse.hits(setup.device_blocks + host_blocks) / (asked_blocks or 1)

    return Report(
        engine=setup.engine,
        engine_version=setup.engine_version,
        format=trace.format,
        serial=serial,
        requests=len(lengths),
        trace_duration_s=trace.duration_s,
        block_size=size,
        block_bytes=setup.block_bytes,
        device_blocks=setup.device_blocks,
        host_blocks=setup.host_blocks,
        hit_rate=hit_rate(setup.host_blocks),
        device_hit_rate=hit_rate(0),
        host_hit_rate=hit_rate(setup.host_blocks) - hit_rate(0),
        recorded_hit_rate=trace.recorded_hit_rate,
        evicted_tokens=size * (len(reuse.needed_blocks) - reuse.hits(setup.device_blocks + setup.host_blocks)),
        peak_blocks=setup.layout.blocks_for_request(int(lengths[lengths <= longest].max(initial=0))),
        never_fit=int((lengths > longest).sum()),
        longest_fitting_tokens=longest,
        curve=hit_rate_curve(hit_rate, max(0, reuse.largest_useful_blocks - setup.device_blocks), setup.block_bytes),
    )


def _scheduled(report: Report, trace: Trace, setup: SimulatedEngine, progress: Progress) -> Report:
    simulation = Simulation(trace, setup)
    # The scheduler makes millions of objects and no cycle, and each collection would scan them.
    gc.disable()
    try:
        simulation.run(progress)
    finally:
        gc.enable()
    totals, seen = simulation.scheduler.occupancy(), simulation.seen
    prompt_tokens = totals.prompt_tokens or 1
    return replace(
        report,
        hit_rate=totals.cached_tokens / prompt_tokens,
        device_hit_rate=(totals.cached_tokens - totals.host_cached_tokens) / prompt_tokens,
        host_hit_rate=totals.host_cached_tokens / prompt_tokens,
        evicted_tokens=max(0, round(report.curve.best_hit_rate * prompt_tokens) - totals.cached_tokens),
        recomputed_tokens=totals.recomputed_tokens,
        preemptions=totals.preemptions,
        peak_blocks=seen.peak_blocks,
        peak_running=seen.peak_running,
        peak_waiting=seen.peak_waiting,
        duration_s=simulation.now_s,
        queue_wait=Spread.of(seen.waits_s),
        time_to_first_token=Spread.of(seen.first_tokens_s),
    )
