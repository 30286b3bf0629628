"""Prose and commands on a terminal."""

import re
import shutil
import textwrap
from collections.abc import Iterable

import click

from kvdash_inference.capacity.result import Notice

VERDICT_COLOURS = {"fits": "green", "clamped": "yellow", "refused": "red", "unknown": "magenta"}

_WIDEST_TEXT = 110
_LEADS = {"unknown": "  ? ", "note": "  Note: "}
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=([KMGT]iB|ms)\b)")


def write_wrapped(lead: str, text: str) -> None:
    width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT)
    joined = _BEFORE_UNIT.sub("\N{NO-BREAK SPACE}", text)
    # A flag is not broken at its hyphens.
    wrapped = textwrap.fill(
        joined, width, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )
    click.echo(wrapped.replace("\N{NO-BREAK SPACE}", " "))


def write_warnings(warnings: Iterable[Notice]) -> None:
    for warning in warnings:
        write_wrapped(_LEADS.get(warning.level, "  ! "), warning.message)


def write_remedy(number: int, summary: str, command: str, **notes: str) -> None:
    """The command is never wrapped, so that it can be copied."""
    write_wrapped(f"  {number}. ", summary)
    for label, note in notes.items():
        if note:
            write_wrapped(f"     {label.capitalize()}: ", note)
    if command:
        click.secho(f"     {command}", fg="cyan")
