"""Moving all rows between two databases, from driver to driver: the ORM would be far slower."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from django.apps import apps
from django.db import connections
from django.db.models import DateTimeField, Max, Model
from django.db.utils import ConnectionHandler

from kvdash.row_ids import last_ids, skip_ids

# Sessions, wrong passwords and the frames that wait for clients belong to the running installation,
# not to its data.
TRANSIENT_APPS = ("sessions", "axes", "live")


def kept_models() -> list[type[Model]]:
    models = apps.get_models(include_auto_created=True)
    return [model for model in models if model._meta.app_label not in TRANSIENT_APPS and not model._meta.proxy]


@contextmanager
def open_file(path: Path) -> Iterator[Any]:
    """A connection to a scratch database, which no crash need leave whole."""
    options = {"init_command": "PRAGMA synchronous = OFF"}
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": path, "OPTIONS": options}
    alias = str(path)
    connections[alias] = ConnectionHandler({"default": {}, alias: database})[alias]
    try:
        yield connections[alias]
    finally:
        connections[alias].close()
        del connections[alias]


def empty(database: Any, models: Iterable[type[Model]]) -> None:
    """PostgreSQL's TRUNCATE would shut readers out, and show empty tables to a backup that began before it."""
    with database.cursor() as cursor:
        for model in models:
            cursor.execute(f'DELETE FROM "{model._meta.db_table}"')


def replace_rows(source: Any, target: Any) -> int:
    """Call it in a transaction of `target`. Its commit checks foreign keys, so any order will do."""
    models = kept_models()
    empty(target, models)
    source.ensure_connection()
    with source.wrap_database_errors, target.wrap_database_errors:
        count = sum(_copy_table(model, source, target) for model in models)
    _carry_ids_over([model for model in models if model._meta.auto_field], source, target)
    return count


def _carry_ids_over(models: list[type[Model]], source: Any, target: Any) -> None:
    given_out, in_use = last_ids(source), {}
    for model in models:
        highest = model._base_manager.using(target.alias).aggregate(highest=Max("pk", default=0))["highest"]
        in_use[model._meta.db_table] = highest
    skip_ids(target, {table: max(highest, given_out.get(table, 0)) for table, highest in in_use.items()})


def _copy_table(model: type[Model], source: Any, target: Any) -> int:
    columns = [f'"{field.column}"' for field in model._meta.local_concrete_fields]
    table = f'"{model._meta.db_table}" ({", ".join(columns)})'
    with closing(_select(model, source)) as rows:
        if target.vendor == "sqlite":
            places = ", ".join("?" * len(columns))
            return target.connection.executemany(f"INSERT INTO {table} VALUES ({places})", rows).rowcount
        with target.connection.cursor() as cursor:
            with cursor.copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            return cursor.rowcount


def _select(model: type[Model], source: Any) -> Any:
    """The rows as SQLite holds them: documents are text, and times are UTC with no zone."""
    table, columns = f'"{model._meta.db_table}"', []
    for field in model._meta.local_concrete_fields:
        has_zone = source.vendor == "postgresql" and isinstance(field, DateTimeField)
        columns.append(f'{table}."{field.column}"' + (" AT TIME ZONE 'UTC'" if has_zone else ""))
    # PostgreSQL sends all rows at once, unless the cursor has a name.
    cursor = source.connection.cursor("rows") if source.vendor == "postgresql" else source.connection.cursor()
    return cursor.execute(f"SELECT {', '.join(columns)} FROM {table}")
