"""Replacing all data in one transaction, and keeping a backup of what it replaces."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import DatabaseError, OperationalError, connection, transaction
from psycopg.errors import DeadlockDetected, QueryCanceled

from kvdash.accounts.models import Activity
from kvdash.accounts.roles import Caller
from kvdash.accounts.services.restored_access import read_access, reapply_access
from kvdash.backup.tables import kept_models, replace_rows
from kvdash.backup.writing import write_backup
from kvdash_inference.errors import InputError

WAIT_FOR_WRITERS_S = 60


@dataclass(frozen=True)
class Restored:
    rows: int
    previous: Path | None
    """The backup of the data that was replaced, if there was any."""


def restore(caller: Caller, backup: Any, name: str, *, replace: bool = False) -> Restored:
    """Writers wait throughout, so each change is in the kept copy or comes after the restore."""
    previous = None
    try:
        with transaction.atomic():
            _shut_writers_out()
            if _holds_data():
                if not replace:
                    raise InputError("This installation holds data. Add --replace to replace it with the backup's.")
                previous = _keep_present_data()
            access = read_access()
            rows = replace_rows(backup, connection)
            reapply_access(access)
            Activity.objects.create(actor=caller.name, action="restored", kind="backup", subject=name)
    except DatabaseError as error:
        if previous and connection.connection is None:  # Django could not roll back, so it may have been committed.
            outcome = "The activity log shows whether the restore was done, which is whole or not at all"
            message = f"The database went away. {outcome}. The earlier data is in {previous}."
            raise InputError(message) from error
        if previous:
            previous.unlink()
        raise
    if previous:
        with suppress(OSError):  # The restore is done, and the copy has its own name.
            _link_as_latest(previous)
    return Restored(rows, previous)


def _holds_data() -> bool:
    """Every change is logged, so with an empty log the only rows are the migrations' defaults."""
    return Activity.objects.exists()


def _keep_present_data() -> Path:
    path = _unused_path(datetime.now())
    try:
        write_backup(path)
    except DatabaseError as error:
        message = f"Cannot back up the data that is here first: {error}. Nothing was changed."
        raise InputError(message) from error
    return path


def _shut_writers_out() -> None:
    """SQLite has done so already. PostgreSQL locks its tables in another order than writers do.

    It ends one side of a deadlock after a second. Letting go sooner, and trying again, spares both.
    """
    if connection.vendor == "sqlite":
        return
    tables = ", ".join(f'"{model._meta.db_table}"' for model in kept_models())
    give_up_at = time.monotonic() + WAIT_FOR_WRITERS_S
    while time.monotonic() < give_up_at:
        try:
            with transaction.atomic(), connection.cursor() as cursor:
                cursor.execute("SET LOCAL statement_timeout = '500ms'")
                cursor.execute(f"LOCK TABLE {tables} IN EXCLUSIVE MODE")
                cursor.execute("SET LOCAL statement_timeout = 0")
            return
        except OperationalError as error:
            if not isinstance(error.__cause__, QueryCanceled | DeadlockDetected):
                raise
    raise OperationalError(f"another program has been writing to the database for {WAIT_FOR_WRITERS_S} s")


def _unused_path(made_at: datetime) -> Path:
    stem = f"before-restore-{made_at:%Y%m%d-%H%M%S}"
    paths = (settings.KVDASH_HOME / (f"{stem}_{number}.db" if number else f"{stem}.db") for number in count())
    return next(path for path in paths if not path.exists())


def _link_as_latest(previous: Path) -> None:
    latest = settings.KVDASH_HOME / "before-restore.db"
    if latest.is_symlink():
        latest.unlink()
    elif latest.exists():  # 0.1.0 kept its one copy under this name.
        latest.rename(_unused_path(datetime.fromtimestamp(latest.stat().st_mtime)))
    latest.symlink_to(previous.name)
