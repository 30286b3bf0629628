"""A check's results as text, one column for each engine."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace

import click

from kvdash_inference.advice.printed import serve_command
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.hardware.units import format_bytes

_COLOURS = {"fits": "green", "clamped": "yellow", "refused": "red"}
_LABEL_WIDTH, _COLUMN_WIDTH, _WIDEST_TEXT = 23, 27, 110


def _range(result: CheckResult) -> str:
    low_bytes, high_bytes = result.kv_available_range_bytes
    return f"{format_bytes(low_bytes)} to {format_bytes(high_bytes)}" if low_bytes < high_bytes else ""


_ROWS: dict[str, Callable[[CheckResult], str]] = {
    "Length asked": lambda result: f"{result.asked_max_model_len:,}",
    "Length granted": lambda result: f"{result.max_model_len:,}" if result.max_model_len else "none",
    "Longest that fits": lambda result: f"{result.longest_model_len:,}",
    "Requests at once": lambda result: f"{result.max_concurrency:,.2f}",
    "Each device": lambda result: format_bytes(result.memory.device_bytes),
    "  weights": lambda result: f"{format_bytes(result.weights_bytes)} ({result.dtype})",
    "  activations": lambda result: format_bytes(result.memory.activation_bytes),
    "  overhead": lambda result: format_bytes(result.memory.overhead_bytes),
    "  cache": lambda result: f"{format_bytes(result.kv_available_bytes)} ({result.basis})",
    "  cache's range": _range,
    "One request needs": lambda result: format_bytes(result.kv_needed_bytes),
    "Pool": lambda result: f"{result.num_blocks:,} blocks of {result.block_size:,}",
    "Cache in tokens": lambda result: f"{result.kv_tokens:,}",
    "Host: weights": lambda result: format_bytes(result.host_weights_bytes) if result.host_weights_bytes else "",
    "Host: evicted blocks": lambda result: format_bytes(result.host_cache_bytes) if result.host_cache_bytes else "",
}


def write_report(request: CheckRequest, results: Sequence[CheckResult], other_flags: Sequence[str]) -> None:
    click.secho(f"{request.model} on {request.hardware.count} x {request.hardware.gpu}\n", bold=True)
    _write_row("", [_engine_name(result) for result in results], bold=True)
    verdicts = [click.style(result.verdict.ljust(_COLUMN_WIDTH), fg=_COLOURS[result.verdict]) for result in results]
    _write_row("Verdict", verdicts)
    for label, show in _ROWS.items():
        if any(cells := [show(result) for result in results]):
            _write_row(label, cells)
    for result in results:
        write_advice(replace(request, engine=result.engine), result, other_flags)


def _engine_name(result: CheckResult) -> str:
    return f"vLLM {result.engine_version}" if result.engine == "vllm" else result.engine


def _write_row(label: str, cells: Sequence[str], *, bold: bool = False) -> None:
    text = label.ljust(_LABEL_WIDTH) + "".join(cell.ljust(_COLUMN_WIDTH) for cell in cells)
    click.secho(text.rstrip(), bold=bold or None)


def write_advice(request: CheckRequest, result: CheckResult, other_flags: Sequence[str]) -> None:
    flags = other_flags if result.engine == "vllm" else ()
    click.secho(f"\n{_engine_name(result)}: {result.summary}", bold=True)
    for warning in result.warnings:
        _write_wrapped("  ! ", warning.message)
    if result.verdict == "fits":
        click.secho(f"  {serve_command(request, flags)}", fg="cyan")
    if result.remedies:
        click.echo("\n  Each of these was checked, and fits:")
    for number, remedy in enumerate(result.remedies, start=1):
        _write_wrapped(f"  {number}. ", remedy.summary)
        _write_wrapped("     Gain: ", remedy.gain)
        _write_wrapped("     Cost: ", remedy.cost)
        changed = replace(CheckRequest.from_json(remedy.request), engine=result.engine)
        click.secho(f"     {serve_command(changed, flags)}", fg="cyan")


def _write_wrapped(lead: str, text: str) -> None:
    width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT)
    click.echo(click.wrap_text(text, width, initial_indent=lead, subsequent_indent=" " * len(lead)))
