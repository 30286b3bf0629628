"""Starting Django for the commands that need the database."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from kvdash_inference.errors import InputError

ROLES = ("viewer", "operator", "admin")
MIGRATION_LOCK_ID = int.from_bytes(b"kvdash")


def start_django() -> None:
    """Loads the apps and brings the database up to date. Files made from here on are private to the user."""
    import django
    from django.db import OperationalError, connection

    os.umask(0o077)
    os.environ["DJANGO_SETTINGS_MODULE"] = "kvdash.settings"
    django.setup()
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise InputError(f"Cannot open the database ({error}). Check DATABASE_URL and that its server runs.") from error
    from kvdash.schema import migrate

    with _migration_lock():
        migrate(connection)
    connection.close()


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
