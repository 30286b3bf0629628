from pathlib import Path

import click

from kvdash.cli._django import start_django
from kvdash_inference.errors import InputError


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Replace the data that is there, keeping a backup of it.")
def command(file: Path, replace: bool) -> None:
    """Load a backup, also while kvdash runs.

    With DATABASE_URL set, this moves an embedded installation to PostgreSQL.
    """
    start_django()
    from django.conf import settings

    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.backup import checked_backup, holds_data, restore, write_backup

    with checked_backup(file) as backup:
        if holds_data():
            if not replace:
                raise InputError("This installation holds data. Add --replace to replace all of it with the backup's.")
            write_backup(previous := settings.KVDASH_HOME / "before-restore.db")
            click.echo(f"The data that was here is kept in {previous}.")
        rows = restore(COMMAND_LINE, backup, file.name)
    click.echo(f"Restored {rows:,} rows from {file}.")
