from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from django.apps import apps
from django.db import connection, transaction

from kvdash.backup.checksum import add_checksum
from kvdash.backup.tables import TRANSIENT_APPS, empty, open_file, replace_rows
from kvdash.schema import migrate


def write_backup(path: Path) -> None:
    """The database at one instant, with no writer held up. The file appears whole or not at all."""
    # On a connection of its own, since a restore calls this inside its transaction.
    with TemporaryDirectory(dir=path.parent, prefix=".kvdash-") as folder, closing(connection.copy()) as source:
        draft = Path(folder, "backup.db")
        if source.vendor == "sqlite":
            _dump_sqlite(source, draft)
        else:
            _dump_postgresql(source, draft)
        add_checksum(draft)
        draft.chmod(0o600)
        draft.replace(path)


def _dump_sqlite(source: Any, draft: Path) -> None:
    source.cursor().execute("VACUUM INTO %s", [str(draft)])
    with open_file(draft) as file, transaction.atomic(file.alias):
        file.cursor().execute("PRAGMA secure_delete = ON")
        empty(file, [model for model in apps.get_models() if model._meta.app_label in TRANSIENT_APPS])


def _dump_postgresql(source: Any, draft: Path) -> None:
    with open_file(draft) as file:
        migrate(file)
        source.cursor().execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        with transaction.atomic(file.alias):
            replace_rows(source, file)
        source.cursor().execute("COMMIT")
