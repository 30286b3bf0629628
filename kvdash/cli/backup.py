from datetime import datetime
from pathlib import Path

import click

from kvdash.cli._django import start_django
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import format_bytes


@click.command()
@click.argument("file", type=click.Path(path_type=Path), default=".")
@click.option("--force", is_flag=True, help="Overwrite FILE.")
def command(file: Path, force: bool) -> None:
    """Write all data to one file, also while kvdash runs.

    In a folder, the file is named for the time. It holds secrets, so only you can read it.
    """
    if file.is_dir():
        file /= f"kvdash-{datetime.now():%Y%m%d-%H%M%S}.db"
    if file.exists() and not force:
        raise InputError(f"{file} exists. Name another file, or add --force to overwrite it.")
    start_django()
    from django.db import DatabaseError, connection

    from kvdash.backup import write_backup

    if file.resolve() == Path(connection.settings_dict["NAME"]):
        raise InputError(f"{file} is kvdash's own database. Name another file.")
    try:
        write_backup(file)
    except (OSError, DatabaseError) as error:
        raise InputError(f"Cannot write {file}: {getattr(error, 'strerror', error)}.") from error
    click.echo(f"Wrote {format_bytes(file.stat().st_size)} to:", err=True)
    click.echo(file)
