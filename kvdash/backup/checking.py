"""Whether a file can be restored. All that could change it is done to a copy."""

import shutil
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.conf import settings
from django.db import DatabaseError

from kvdash.accounts.models import User
from kvdash.backup.checksum import has_checksum, matches_checksum, read_header
from kvdash.backup.tables import open_file
from kvdash.schema import migrate
from kvdash_inference.errors import InputError

# From SQLite's file format.
_MAGIC = b"SQLite format 3\0"
_PAGE_BYTES = slice(16, 18)
_PAGE_COUNT = slice(28, 32)


@contextmanager
def checked_backup(path: Path) -> Iterator[Any]:
    """A connection to a copy of the backup, found whole and migrated to this version."""
    _refuse(path, _file_fault(path))
    with TemporaryDirectory(dir=settings.KVDASH_HOME, prefix=".restoring-") as folder:
        copy = shutil.copyfile(path, Path(folder, "backup.db"))
        with open_file(copy) as file:
            if not has_checksum(copy):
                _refuse(path, _content_fault(file))
            elif not matches_checksum(copy):
                _refuse(path, "it has changed since it was written, as its checksum shows")
            try:
                migrate(file)
            except (LookupError, TypeError) as error:
                _refuse(path, f"one of its documents cannot be migrated ({error!r})")
            yield file


def _refuse(path: Path, fault: str | None) -> None:
    if fault:
        raise InputError(f"{path} is not a whole kvdash backup: {fault}. Nothing was changed.")


def _file_fault(path: Path) -> str | None:
    log = Path(f"{path.resolve()}-wal")
    if log.exists() and log.stat().st_size:
        return f"it is a database whose latest changes are in {log.name}. `kvdash backup` joins the two"
    header = read_header(path)
    if not header.startswith(_MAGIC):
        return "it is not a database"
    size_bytes = path.stat().st_size
    stated_bytes = int.from_bytes(header[_PAGE_BYTES]) * int.from_bytes(header[_PAGE_COUNT])
    if size_bytes != stated_bytes:
        return f"it has {size_bytes:,} bytes, where its header says {stated_bytes:,}"
    return None


def _content_fault(file: Any) -> str | None:
    """What needs no checksum: SQLite checks its pages, indexes and constraints, JSON's included."""
    try:
        tables = file.introspection.table_names()
        if User._meta.db_table not in tables:
            return "it has none of kvdash's tables"
        [verdict] = file.cursor().execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            return f"it is damaged ({verdict.splitlines()[-1]})"
        file.check_constraints()
        for table in ("sqlite_master", "sqlite_sequence", *tables):
            if not _is_readable(file, table):
                return f"its table {table} is damaged"
    except (DatabaseError, UnicodeDecodeError) as error:
        return f"it is damaged ({error})"
    return None


def _is_readable(file: Any, table: str) -> bool:
    """Fetching a row decodes its text. A time that is no time is looked for apart, as Django reads it as None."""
    try:
        deque(file.connection.execute(f'SELECT * FROM "{table}"'), maxlen=0)
    except (sqlite3.Error, ValueError):
        return False
    times = file.cursor().execute("SELECT name FROM pragma_table_info(%s) WHERE type = 'datetime'", [table])
    is_no_time = " OR ".join(f'("{name}" IS NULL) != (datetime("{name}") IS NULL)' for (name,) in times.fetchall())
    return not (is_no_time and file.cursor().execute(f'SELECT 1 FROM "{table}" WHERE {is_no_time}').fetchone())
