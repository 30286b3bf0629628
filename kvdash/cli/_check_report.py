"""A check's results as text: the verdicts, a column of figures for each engine, then what to do."""

from collections.abc import Callable, Iterator, Sequence

import click

from kvdash.cli._text import VERDICT_COLOURS, write_remedy, write_warnings
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.latency import Percentiles, Speed, format_figure, format_range
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.hardware.units import format_bytes

_LABEL_WIDTH, _COLUMN_WIDTH = 24, 27
_COMMON_LENGTHS = (32768, 8192, 2048)


def _range(result: CheckResult) -> str:
    low_bytes, high_bytes = result.kv_available_range_bytes
    return f"{format_bytes(low_bytes)} to {format_bytes(high_bytes)}" if low_bytes < high_bytes else ""


def _if_any(size_bytes: int) -> str:
    return format_bytes(size_bytes) if size_bytes else ""


_MEMORY_ROWS: dict[str, Callable[[CheckResult], str]] = {
    "Each device": lambda result: format_bytes(result.memory.device_bytes),
    "  weights": lambda result: format_bytes(result.weights_bytes),
    "  activations": lambda result: _if_any(result.memory.activation_bytes),
    "  overhead": lambda result: _if_any(result.memory.overhead_bytes),
    "  cache": lambda result: f"{format_bytes(result.kv_available_bytes)} ({result.basis})",
    "  cache's range": _range,
    "One request needs": lambda result: f"{format_bytes(result.kv_needed_bytes)} ({result.settings['kv_cache_dtype']})",
    "Pool": lambda result: f"{result.num_blocks:,} blocks of {result.block_size:,}",
    "Cache in tokens": lambda result: f"{result.kv_tokens:,}",
    "Concurrency": lambda result: f"{result.max_concurrency:,.2f}",
    "Host: weights": lambda result: _if_any(result.host_weights_bytes),
    "Host: evicted blocks": lambda result: _if_any(result.host_cache_bytes),
}


def _percentiles(times_ms: Percentiles) -> str:
    return " / ".join(map(format_figure, times_ms[1:]))


_SPEED_ROWS: dict[str, Callable[[Speed], str]] = {
    "Mean TTFT, ms": lambda speed: format_figure(speed.ttft_ms.mean),
    "  TTFT's range": lambda speed: format_range(speed.ttft_range_ms),
    "  p50 / p90 / p99": lambda speed: _percentiles(speed.ttft_ms),
    "Mean TPOT, ms": lambda speed: format_figure(speed.tpot_ms.mean),
    "  TPOT's range": lambda speed: format_range(speed.tpot_range_ms),
    "  p50 / p90 / p99 ": lambda speed: _percentiles(speed.tpot_ms),
    "Tokens a second": lambda speed: format_figure(speed.output_tokens_s),
    "  their range": lambda speed: format_range(speed.output_tokens_range_s),
    "Requests a second": lambda speed: format_figure(speed.requests_s),
    "  at most": lambda speed: format_figure(speed.max_request_rate),
    "Limited by": lambda speed: speed.limited_by,
}


def write_report(request: CheckRequest, results: Sequence[CheckResult], lookup: Lookup) -> None:
    checker = Checker(request, lookup)
    replicas = f", {request.replicas:,} replicas" if request.replicas > 1 else ""
    click.secho(f"{request.model} on {request.hardware.count} × {checker.device.name}{replicas}\n", bold=True)
    for result in results:
        lead = f"{_name(result)}:".ljust(max(len(_name(each)) for each in results) + 2)
        click.echo(lead + click.style(result.summary, fg=VERDICT_COLOURS[result.verdict], bold=True))
        if speed := result.speed:
            click.secho(" " * len(lead) + speed.summary, fg=None if speed.is_sustained else "red", bold=True)
    click.echo()
    _write_row("", [_name(result) for result in results], bold=True)
    _write_row("Longest that fits", [f"{result.longest_model_len:,}" for result in results])
    for length in _lengths(results[0].asked_max_model_len):
        _write_row(f"Users at {length:,}", [_users(checker, request, result, length) for result in results])
    for label, show in _MEMORY_ROWS.items():
        _write_row(label, [show(result) for result in results])
    if speeds := [result.speed for result in results if result.speed]:
        click.secho(f"\nWith {request.load} ({speeds[0].basis})", bold=True)
        for label, show_speed in _SPEED_ROWS.items():
            _write_row(label, [show_speed(result.speed) if result.speed else "" for result in results])
    for result in results:
        click.secho(f"\n{_name(result)}", bold=True)
        _write_next_steps(request.as_answered(result), result)


def write_advice(request: CheckRequest, result: CheckResult) -> None:
    click.secho(f"\n{_name(result)}: {result.summary}", bold=True)
    _write_next_steps(request, result)


def _write_next_steps(request: CheckRequest, result: CheckResult) -> None:
    write_warnings(result.warnings)
    if result.verdict == "fits":
        click.secho(f"  {serve_command(request)}", fg="cyan")
    if result.remedies:
        click.echo("\n  Each of these was checked, and fits:")
    for number, remedy in enumerate(result.remedies, start=1):
        command = serve_command(CheckRequest.from_json(remedy.request))
        write_remedy(number, remedy.summary, command, gain=remedy.gain, cost=remedy.cost)


def _lengths(asked: int) -> Iterator[int]:
    """The asked one, and those of shorter requests, which share the same cache."""
    yield asked
    yield from [length for length in _COMMON_LENGTHS if 2 * length <= asked][:2]


def _users(checker: Checker, request: CheckRequest, result: CheckResult, length: int) -> str:
    if length > result.longest_model_len and result.verdict != "unknown":
        return "0"
    counted = checker.for_length(request.as_answered(result), result, length)
    if counted.verdict == "unknown":
        return "unknown"
    capped = f" ({counted.running_users:,} at once)" if counted.running_users < counted.users else ""
    return f"{counted.users:,}{capped}"


def _name(result: CheckResult) -> str:
    return ENGINES[result.engine].label(result.engine_version)


def _write_row(label: str, cells: Sequence[str], *, bold: bool = False) -> None:
    if any(cells):
        text = label.ljust(_LABEL_WIDTH) + "".join(f"{cell}  ".ljust(_COLUMN_WIDTH) for cell in cells)
        click.secho(text.rstrip(), bold=bold or None)
