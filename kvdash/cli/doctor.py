"""`kvdash doctor`: why did this start fail, and what would work?"""

import json
from functools import partial
from typing import BinaryIO

import click

from kvdash.cli._text import write_remedy, write_warnings, write_wrapped
from kvdash_inference.advice.diagnosis import Diagnosis, diagnose, read_log
from kvdash_inference.advice.diagnosis.result import BASES, labelled_figures
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.engines.logs import engine_of
from kvdash_inference.engines.registry import titles_with
from kvdash_inference.hardware.units import MIB

_COLOURS = {"started": "green", "failed": "red", "unknown": "yellow"}

_HELP = f"""Explain a start-up log of {titles_with("logs")}, and say what to run instead.

LOG is a file, or - for standard input, and may be gzipped. A few lines are enough, and a command
before or after them is used. Exits with 0 however the start ended, and with 2 on bad input.
"""


@click.command(help=_HELP)
@click.argument("log", type=click.File("rb"))
@click.option("--model", metavar="MODEL", help="Which model it is, where the log names a folder or none.")
@click.option("--gpu", metavar="NAME", help="The card that it ran on, such as 'rtx 3060'. Logs seldom say.")
@click.option("--json", "as_json", is_flag=True, help="Print the diagnosis as JSON.")
def command(log: BinaryIO, model: str | None, gpu: str | None, as_json: bool) -> None:
    diagnosis = diagnose(read_log(iter(partial(log.read, MIB), b"")), BatchLookup(), model=model, gpu=gpu)
    if as_json:
        click.echo(json.dumps(diagnosis.to_json(), indent=2))
    else:
        _write_report(diagnosis)


def _write_report(diagnosis: Diagnosis) -> None:
    log = diagnosis.log
    subject = filter(None, (log.engine and engine_of(log).title, log.engine_version, log.model))
    outcome = click.style(": ".join(filter(None, (log.outcome, log.cause))), fg=_COLOURS[log.outcome])
    click.echo(f"{click.style(' '.join(subject), bold=True)} {outcome}".strip() + "\n")
    write_wrapped("", diagnosis.summary)
    if figures := labelled_figures(log.figures):
        click.echo("\n  Measured by the engine; sizes are for each GPU:")
    for label, shown in figures:
        click.echo(f"  {label:<25}{shown:>12}")
    for warning in diagnosis.warnings:
        click.echo()
        write_warnings([warning])
    for number, remedy in enumerate(diagnosis.remedies, start=1):
        click.echo()
        notes = {"gain": remedy.gain, "cost": remedy.cost, "basis": BASES[remedy.basis]}
        write_remedy(number, remedy.summary, remedy.command, **notes)
