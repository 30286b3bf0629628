"""Starting Django for the commands that need the database."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from kvdash_inference.errors import InputError

ROLES = ("viewer", "operator", "admin")
MIGRATION_LOCK_ID = int.from_bytes(b"kvdash")


def start_django() -> None:
    """Loads the apps and migrates the database. Files made from here on are private to the user."""
    import django
    from django.db import DatabaseError, connection

    os.umask(0o077)
    os.environ["DJANGO_SETTINGS_MODULE"] = "kvdash.settings"
    django.setup()
    from kvdash.schema import migrate

    try:
        with _migration_lock():
            migrate(connection)
    except (DatabaseError, OSError) as error:
        raise InputError(f"Cannot open the database ({error}). {_advice(error)}") from error
    connection.close()


def _advice(error: Exception) -> str:
    from django.db import OperationalError, connection

    if connection.vendor != "sqlite":
        return "Check DATABASE_URL and that its server runs."
    path = connection.settings_dict["NAME"]
    if isinstance(error, OperationalError | OSError):
        return f"Check that {path} can be written, and that its disk has room."
    return f"If {path} is damaged, stop kvdash, move that file and its -wal file away, and restore a backup."


@contextmanager
def _migration_lock() -> Iterator[None]:
    """Processes that start together take turns, on one machine or on several."""
    from django.conf import settings
    from django.db import connection
    from filelock import FileLock

    if connection.vendor == "sqlite":
        with FileLock(settings.KVDASH_HOME / "migration.lock"):
            yield
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK_ID])
        yield
        cursor.execute("SELECT pg_advisory_unlock(%s)", [MIGRATION_LOCK_ID])
