from collections.abc import Iterator
from contextlib import contextmanager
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
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.accounts.services.users import active_admins
    from kvdash.backup import checked_backup, restore
    from kvdash.backup.checksum import has_checksum

    with _failure_explained(file), checked_backup(file) as backup:
        if not has_checksum(file):
            click.echo(f"{file} has no checksum, as 0.1.0 wrote none. Only its structure could be checked.", err=True)
        restored = restore(COMMAND_LINE, backup, file.name, replace=replace)
    if restored.previous:
        click.echo(f"The data that was here is kept in {restored.previous}.")
    click.echo(f"Restored {restored.rows:,} rows from {file}.")
    if not active_admins().exists():
        click.echo("No admin can sign in. `kvdash login-link` adds one, and prints their link.")


@contextmanager
def _failure_explained(file: Path) -> Iterator[None]:
    from django.db import DatabaseError

    try:
        yield
    except (OSError, DatabaseError) as error:
        cause = str(getattr(error, "strerror", None) or error).splitlines()[0]
        raise InputError(f"Cannot restore {file}: {cause}. Nothing was changed.") from error
