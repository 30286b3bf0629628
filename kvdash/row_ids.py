"""An id is given out once, since links, scripts and open pages hold ids."""

from collections.abc import Iterator, Mapping
from typing import Any


def last_ids(database: Any) -> dict[str, int]:
    """By table, the highest id that it has given out. That row may be gone."""
    with database.cursor() as cursor:
        if database.vendor == "sqlite":
            # SQLite makes its table of sequences along with the first table that needs it.
            has_tables = bool(database.introspection.table_names())
            return dict(cursor.execute("SELECT name, seq FROM sqlite_sequence")) if has_tables else {}
        last_id = 'SELECT CASE WHEN is_called THEN last_value ELSE 0 END FROM "{name}"'
        return {each["table"]: cursor.execute(last_id.format(**each)).fetchone()[0] for each in _sequences(database)}


def skip_ids(database: Any, given_out: Mapping[str, int]) -> None:
    """Each table goes on after the id named. None goes back, which PostgreSQL could not undo."""
    own = last_ids(database)
    ahead = {table: last_id for table, last_id in given_out.items() if last_id > own.get(table, 0)}
    with database.cursor() as cursor:
        if database.vendor == "sqlite":
            cursor.executemany("DELETE FROM sqlite_sequence WHERE name = %s", [[table] for table in ahead])
            cursor.executemany("INSERT INTO sqlite_sequence VALUES (%s, %s)", list(ahead.items()))
        else:
            moves = [(each["name"], ahead[each["table"]]) for each in _sequences(database) if each["table"] in ahead]
            cursor.executemany("SELECT setval(%s, %s)", moves)


def _sequences(database: Any) -> Iterator[dict[str, str]]:
    with database.cursor() as cursor:
        for table in database.introspection.table_names():
            yield from database.introspection.get_sequences(cursor, table)
