"""`kvdash replay`: what would this traffic get from the cache, and from more host memory?"""

import json
import sys
from typing import Any, BinaryIO

import click

from kvdash.cli._settings import settings_options
from kvdash.cli._text import write_wrapped
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.engines.registry import OWN_ENGINE, SIZED_ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.parsing.text import read_chunks
from kvdash_inference.replay.curve import Curve
from kvdash_inference.replay.reading import read_trace
from kvdash_inference.replay.report import Report
from kvdash_inference.replay.request import ReplayRequest
from kvdash_inference.replay.run import replay
from kvdash_inference.replay.setup import set_up

_LABEL_WIDTH, _BAR_WIDTH, _PROGRESS_STEPS = 22, 40, 100


@click.command()
@click.argument("trace_file", metavar="TRACE", type=click.File("rb"))
@click.option("--model", metavar="MODEL", help="With --gpu, sizes the pool and gives the curve in GiB.")
@click.option("--gpu", metavar="NAME", help="A card of the catalogue, such as H100-80GB, or cpu.")
@click.option("--gpus", metavar="N", help="How many.  [default: what the parallel sizes need]")
@click.option("--memory-gib", metavar="GIB", help="The card's size, where it is not the catalogue's.")
@click.option(
    "--engine",
    metavar="|".join(SIZED_ENGINES),
    help=f"Whose cache and speed to take.  [default: {OWN_ENGINE.name} if it can run the model]",
)
@click.option("--engine-version", metavar="V", help="[default: the newest known]")
@click.option("--device-blocks", metavar="N", help="The pool, in blocks of the trace's own size. Needs no model.")
@click.option("--host-blocks", metavar="N", help="The host tier, in the same blocks.  [default: 0]")
@click.option("--serial", is_flag=True, help="Take one request at a time, with no clock. Much faster.")
@click.option("--step-ms", metavar="MS", help="A step's fixed time.  [default: recorded, or estimated]")
@click.option("--tokens-per-s", metavar="N", help="How fast a step computes its tokens.  [default: the same]")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@settings_options
def command(
    trace_file: BinaryIO, gpu: str | None, gpus: str | None, memory_gib: str | None, as_json: bool, **fields: Any
) -> None:
    """Run TRACE through the engine's cache and scheduler, and find the host tier that it is worth.

    TRACE is in Mooncake's or Azure's format, or was written by kvdash serve --record-trace; - reads
    standard input.
    """
    if bool(fields["model"]) != bool(gpu) or not (gpu or fields["device_blocks"]):
        raise InputError("Give --model with --gpu, as in --model Qwen/Qwen3-8B --gpu H100-80GB, or --device-blocks N.")
    hardware = {"gpu": gpu, "count": gpus, "memory_gib": memory_gib} if gpu else None
    request = ReplayRequest.from_json(fields | {"hardware": hardware})
    trace = read_trace(read_chunks(trace_file))
    setup = set_up(request, trace, Lookup())
    hidden = request.serial or not sys.stderr.isatty()
    with click.progressbar(length=_PROGRESS_STEPS, label="Replaying", file=sys.stderr, hidden=hidden) as bar:
        report = replay(trace, request, setup, lambda share: bar.update(int(share * _PROGRESS_STEPS) - bar.pos))
    if as_json:
        click.echo(json.dumps(report.to_json(), indent=2))
    else:
        _write_report(report)


def _write_report(report: Report) -> None:
    for label, text in report.figures().items():
        write_wrapped(label.ljust(_LABEL_WIDTH), text)
    if report.curve.best_hit_rate:
        _write_curve(report.curve)
    for warning in report.warnings:
        click.echo()
        write_wrapped("! ", warning)
    click.secho("\nAssumed", bold=True)
    for assumption in report.assumptions:
        write_wrapped("- ", assumption)


def _write_curve(curve: Curve) -> None:
    click.secho("\nHit rate by host tier", bold=True)
    marks = {curve.enough: "enough", curve.knee: "knee"}
    for index, point in enumerate(curve.points):
        if index % 2 == 0 or point in (*marks, curve.points[-1]):
            bar = "#" * round(_BAR_WIDTH * point.hit_rate / curve.best_hit_rate)
            click.echo(f"{point.size:>16} {point.hit_rate:7.1%}  {bar} {marks.get(point, '')}".rstrip())
    click.echo()
    write_wrapped("", curve.advice)
