"""Prose and commands on a terminal."""

import shutil

import click

_WIDEST_TEXT = 110


def write_wrapped(lead: str, text: str) -> None:
    width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT)
    click.echo(click.wrap_text(text, width, initial_indent=lead, subsequent_indent=" " * len(lead)))


def write_remedy(number: int, summary: str, command: str, **notes: str) -> None:
    """The command is never wrapped, so that it can be copied."""
    write_wrapped(f"  {number}. ", summary)
    for label, note in notes.items():
        if note:
            write_wrapped(f"     {label.capitalize()}: ", note)
    click.secho(f"     {command}", fg="cyan")
