"""Changes take turns, so that what a service has checked still holds when it writes.

SQLite has one writer anyway. On PostgreSQL, a lock that is taken as each transaction begins gives
the same.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from django.db import connection

CHANGES_LOCK_ID = int.from_bytes(b"changes")


@dataclass
class Submission:
    """What has become of a request that may change something. It is `request.submission`."""

    form_digest: str = ""
    has_written: bool = False
    is_stored: bool = False

    def confirm(self) -> None:
        self.is_stored = True


@contextmanager
def serial_transactions() -> Iterator[None]:
    """Only transactions wait for each other. Asking the Hub between them holds nobody up."""
    with connection.execute_wrapper(_lock_first) if connection.vendor == "postgresql" else nullcontext():
        yield


def lock_until_commit(lock_id: int) -> None:
    """For PostgreSQL. A process that is cut off loses the lock, so that it holds up no other."""
    with connection.wrap_database_errors:
        connection.connection.execute(
            "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '20s';"
            f"SELECT pg_advisory_xact_lock({lock_id:d})"
        )


def _lock_first(execute: Callable[..., Any], *statement: Any) -> Any:
    if connection.in_atomic_block and connection.connection.info.transaction_status.name == "IDLE":
        lock_until_commit(CHANGES_LOCK_ID)
    return execute(*statement)
