"""A connection that gives up on a frozen PostgreSQL.

TCP notices a cut cable, but a frozen server's kernel acknowledges for ever, and the server's own
time-outs are frozen with it. A fixed deadline would also end a long migration, so a silent
statement is asked after on a second connection.
"""

import select
import time
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg.errors import ConnectionTimeout

ASK_AFTER_S = 2
ANSWER_WITHIN_S = 3


class WatchedConnection(psycopg.Connection[Any]):
    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._watched(gen), *arguments, **options)

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """psycopg resumes a statement when its socket is ready, and else ten times a second."""
        ready, heard_at = None, time.monotonic()
        while True:
            try:
                awaited = steps.send(ready)
            except StopIteration as stop:
                return stop.value
            if ready := (yield awaited):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > ASK_AFTER_S:
                self._require_progress()
                heard_at = time.monotonic()

    def _require_progress(self) -> None:
        if not (self._is_server_at_work() or self._has_answer()):
            self.pgconn.finish()
            raise ConnectionTimeout("PostgreSQL does not answer.")

    def _is_server_at_work(self) -> bool:
        options: dict[str, Any] = {"password": self.info.password, "connect_timeout": ANSWER_WITHIN_S}
        try:
            with _Probe.connect(self.info.dsn, autocommit=True, **options) as probe:
                idle = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND state LIKE 'idle%%'"
                return not probe.execute(idle, [self.info.backend_pid]).fetchone()
        except ConnectionTimeout:
            return False
        except psycopg.OperationalError:  # A refusal, such as for too many connections, is a sign of life.
            return True

    def _has_answer(self) -> bool:
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        return bool(poller.poll(0))


class _Probe(WatchedConnection):
    """Behind PgBouncer it connects even to a frozen server, and then has nobody further to ask."""

    def _is_server_at_work(self) -> bool:
        return False
