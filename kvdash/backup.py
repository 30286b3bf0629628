"""A backup is a SQLite database, whichever database it came from, so that an old one can be migrated."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.management.color import no_style
from django.db import DatabaseError, connection, connections, transaction
from django.db.models import JSONField, Model, TextField
from django.db.models.functions import Cast
from django.db.utils import ConnectionHandler

from kvdash.accounts.models import Activity, User
from kvdash.accounts.roles import Caller
from kvdash.schema import migrate
from kvdash_inference.errors import InputError

ROWS_A_BATCH = 1000
# Sessions and the frames that wait for reconnecting clients belong to the running installation, not to its data.
_TRANSIENT_APPS = ("sessions", "live")


def write_backup(path: Path) -> None:
    """The database at one instant; writers are not held up. The file appears whole or not at all."""
    with TemporaryDirectory(dir=path.parent, prefix=".kvdash-") as folder:
        draft = Path(folder, "backup.db")
        if connection.vendor == "sqlite":
            connection.cursor().execute("VACUUM INTO %s", [str(draft)])
        else:
            with _opened(draft) as file, transaction.atomic():
                connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
                migrate(file)
                _replace_rows(connection, file)
        with _opened(draft) as file:
            file.cursor().execute("PRAGMA secure_delete = ON")
            _empty(file, [model for model in apps.get_models() if model._meta.app_label in _TRANSIENT_APPS])
        draft.chmod(0o600)
        draft.replace(path)


@contextmanager
def checked_backup(path: Path) -> Iterator[Any]:
    """A connection to a copy of the backup, found whole and migrated to this version."""
    with TemporaryDirectory(dir=settings.KVDASH_HOME) as folder:
        copy = shutil.copyfile(path, Path(folder, "backup.db"))
        with _opened(copy) as file:
            if fault := _fault(file):
                raise InputError(f"{path} is not a whole kvdash backup: {fault}. Nothing was changed.")
            migrate(file)
            yield file


@transaction.atomic
def restore(caller: Caller, file: Any, name: str) -> int:
    """Replaces all data in one transaction, and gives the number of rows."""
    rows = _replace_rows(file, connection)
    Activity.objects.create(actor=caller.name, action="restored", kind="backup", subject=name)
    return rows


def holds_data() -> bool:
    """Every change is logged, so with an empty log the only rows are the defaults that migrations make."""
    return Activity.objects.exists()


def _kept_models() -> list[type[Model]]:
    models = apps.get_models(include_auto_created=True)
    return [model for model in models if model._meta.app_label not in _TRANSIENT_APPS and not model._meta.proxy]


def _fault(file: Any) -> str | None:
    try:
        [verdict] = file.cursor().execute("PRAGMA quick_check(1)").fetchone()
    except DatabaseError as error:
        return str(error)
    if verdict != "ok":
        return "it is damaged"
    return None if User._meta.db_table in file.introspection.table_names() else "it has none of kvdash's tables"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": path}
    alias = str(path)
    connections[alias] = ConnectionHandler({"default": {}, alias: database})[alias]
    try:
        yield connections[alias]
    finally:
        connections[alias].close()
        del connections[alias]


def _replace_rows(source: Any, target: Any) -> int:
    """Both databases check foreign keys only at the commit, so the tables may come in any order."""
    models = _kept_models()
    with transaction.atomic(target.alias), target.cursor() as cursor:
        _empty(target, models)
        rows = sum(_copy(model, source, target) for model in models)
        for statement in target.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)
    return rows


def _empty(database: Any, models: list[type[Model]]) -> None:
    database.ops.execute_sql_flush(database.ops.sql_flush(no_style(), [model._meta.db_table for model in models]))


def _copy(model: type[Model], source: Any, target: Any) -> int:
    """By SQL, since `bulk_create` would stamp `auto_now` fields with today's date."""
    fields, quote = model._meta.local_concrete_fields, target.ops.quote_name
    columns, places = ", ".join(quote(field.column) for field in fields), ", ".join(["%s"] * len(fields))
    insert = f"INSERT INTO {quote(model._meta.db_table)} ({columns}) VALUES ({places})"
    # Documents travel as text: parsing and writing them again would take most of the time.
    kinds = [TextField() if isinstance(field, JSONField) else field for field in fields]
    read = [Cast(field.attname, TextField()) if isinstance(field, JSONField) else field.attname for field in fields]
    stored = model._base_manager.using(source.alias).order_by().values_list(*read)
    rows = (
        [kind.get_db_prep_save(value, target) for kind, value in zip(kinds, row, strict=True)]
        for row in stored.iterator(ROWS_A_BATCH)
    )
    count = 0
    while batch := list(islice(rows, ROWS_A_BATCH)):
        target.cursor().executemany(insert, batch)
        count += len(batch)
    return count
