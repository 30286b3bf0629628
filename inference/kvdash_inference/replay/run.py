"""A replay, from a trace and a set-up to its report."""

from collections.abc import Sequence
from dataclasses import replace

from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.replay import notes
from kvdash_inference.replay.curve import draw_curve
from kvdash_inference.replay.report import Report, Spread
from kvdash_inference.replay.request import ReplayRequest
from kvdash_inference.replay.reuse import Visit, measure_reuse
from kvdash_inference.replay.setup import Setup
from kvdash_inference.replay.simulation import Progress, Simulation
from kvdash_inference.replay.trace import Arrival, Trace


def replay(trace: Trace, request: ReplayRequest, setup: Setup, progress: Progress = lambda share: None) -> Report:
    report = _one_at_a_time(trace, setup, serial=request.serial)
    if not request.serial:
        report = _scheduled(report, trace, setup, progress)
    return replace(
        report,
        warnings=tuple(notes.warnings(report, trace, request)),
        assumptions=tuple(notes.assumptions(report, trace, setup)),
    )


def _one_at_a_time(trace: Trace, setup: Setup, *, serial: bool) -> Report:
    """The tiers add up to one least-recently-used cache, whose most recent part is the device."""
    size, longest = setup.layout.block_size, setup.longest_tokens
    if serial and trace.format == "mooncake":
        lengths = [arrival.prompt_tokens for arrival in trace.arrivals]
        visits = [_prompt_visit(arrival.keys[: ceil_div(longest, size)]) for arrival in trace.arrivals]
        asked_blocks: float = sum(len(arrival.keys) for arrival in trace.arrivals)
    else:
        lengths = [arrival.tokens for arrival in trace.arrivals]
        served = [arrival for arrival in trace.arrivals if arrival.tokens <= longest]
        visits = [_engine_visit(trace, arrival, size) for arrival in served]
        asked_blocks = sum(arrival.prompt_tokens for arrival in served) / size
    reuse = measure_reuse(visits if setup.settings.enable_prefix_caching else [], setup.layout)

    def hit_rate(host_blocks: int) -> float:
        return reuse.hits(setup.device_blocks + host_blocks) / (asked_blocks or 1)

    return Report(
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
        peak_blocks=setup.layout.blocks_for_request(max((n for n in lengths if n <= longest), default=0)),
        never_fit=sum(length > longest for length in lengths),
        longest_fitting_tokens=longest,
        curve=draw_curve(hit_rate, max(0, reuse.largest_useful_blocks - setup.device_blocks), setup.block_bytes),
    )


def _prompt_visit(keys: Sequence[int]) -> Visit:
    return Visit(keys, len(keys), len(keys))


def _engine_visit(trace: Trace, arrival: Arrival, block_size: int) -> Visit:
    """The last token of a prompt is always computed, and that of an answer never."""
    kept_blocks = (arrival.tokens - 1) // block_size
    return Visit(trace.whole_keys(arrival)[:kept_blocks], kept_blocks, (arrival.prompt_tokens - 1) // block_size)


def _scheduled(report: Report, trace: Trace, setup: Setup, progress: Progress) -> Report:
    simulation = Simulation(trace, setup)
    simulation.run(progress)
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
