"""Brings a database's tables up to this version's."""

from typing import Any

from django.db.migrations.executor import MigrationExecutor

from kvdash.row_ids import last_ids, skip_ids
from kvdash_inference.errors import InputError


def migrate(connection: Any) -> None:
    executor = MigrationExecutor(connection)
    known = executor.loader.disk_migrations
    squashed = {key for migration in known.values() for key in migration.replaces}
    if unknown := executor.loader.applied_migrations.keys() - known.keys() - squashed:
        names = ", ".join(".".join(key) for key in sorted(unknown))
        raise InputError(f"This data was written by a newer kvdash, which has the migrations {names}. Upgrade kvdash.")
    newest = executor.loader.graph.leaf_nodes()
    if plan := executor.migration_plan(newest):
        given_out = last_ids(connection)
        executor.migrate(newest, plan)
        skip_ids(connection, given_out)  # SQLite alters a table by making it anew, and forgets its deleted rows' ids.
