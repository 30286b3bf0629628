"""One engine as a child process.

It exits when its standard input closes, so it cannot outlive its worker.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, cast

from kvdash.fleet.worker.watchdog import EngineEvent, Watchdog
from kvdash_inference.engine.launch import Launch

COMMAND = (sys.executable, "-P", "-m", "kvdash_inference.engine")
LOG_TAIL_LINES = 40
LOG_LINE_CHARS = 1000
STOP_GRACE_S = 120

logger = logging.getLogger(__name__)


class EngineProcess:
    """The last event of each kind stays in `events`, so a later pass can still store it."""

    def __init__(
        self,
        launch: Launch,
        environment: Mapping[str, str],
        host_lock: IO[bytes],
        on_event: Callable[[EngineEvent], None],
    ) -> None:
        self.launch = launch
        self.events: dict[str, EngineEvent] = {}
        self._on_event = on_event
        self._log: deque[str] = deque(maxlen=LOG_TAIL_LINES)
        self._last_event: EngineEvent | None = None
        self._watchdog = Watchdog(time.monotonic())
        self._killed_for = ""
        self._kill_at: float | None = None
        self._ended = threading.Event()
        self._process = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            # Engines hold the host's lock too, so a new worker cannot start theirs a second time
            # beside them.
            pass_fds=[host_lock.fileno()],
            # Ctrl-C in a terminal reaches only the worker, which then lets requests finish.
            start_new_session=True,
            encoding="utf-8",
            errors="replace",
        )
        threading.Thread(target=self._follow, name=f"engine-{self.pid}", daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    @property
    def is_serving(self) -> bool:
        return "ready" in self.events and not self.is_stopping and not self.has_ended

    @property
    def is_stopping(self) -> bool:
        return self._kill_at is not None

    @property
    def url(self) -> str:
        host = f"[{self.launch.host}]" if ":" in self.launch.host else self.launch.host
        return f"http://{host}:{self.events['ready']['port']}"

    @property
    def log_tail(self) -> str:
        return "".join(self._log.copy())

    @property
    def cause_of_end(self) -> str:
        if "failed" in self.events:
            return self.events["failed"]["message"]
        if self._killed_for:
            return self._killed_for
        status = self._process.returncode
        if status < 0:
            return f"The engine was ended by signal {-status} ({signal.strsignal(-status)})."
        return f"The engine exited with status {status}."

    def stop(self) -> None:
        """Ask it to finish its requests and exit.

        Called again after the grace period, this kills it.
        """
        if self._kill_at is None:
            self._kill_at = time.monotonic() + (STOP_GRACE_S if "ready" in self.events else 0)
            self._process.terminate()
        if time.monotonic() >= self._kill_at:
            self._process.kill()

    def kill(self, cause: str) -> None:
        self._killed_for, self._kill_at = cause, time.monotonic()
        self._process.kill()

    def kill_if_frozen(self) -> None:
        """Call it every few seconds."""
        self._watchdog = self._watchdog.after(self._last_event, time.monotonic())
        if trouble := self._watchdog.trouble:
            self.kill(trouble)

    def _follow(self) -> None:
        stdin = cast(IO[str], self._process.stdin)
        targets = (self._read_events, self._read_log)
        readers = [threading.Thread(target=target, daemon=True) for target in targets]
        for reader in readers:
            reader.start()
        with suppress(BrokenPipeError):
            print(self.launch.to_json(), file=stdin, flush=True)
        self._process.wait()
        # Ranks would otherwise keep their devices, and the pipes open.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        with suppress(BrokenPipeError):
            stdin.close()
        for reader in readers:
            reader.join()
        self._ended.set()
        self._on_event({"event": "ended"})

    def _read_events(self) -> None:
        with cast(IO[str], self._process.stdout) as lines:
            for line in lines:
                try:
                    event = json.loads(line)
                    self.events[event["event"]] = event
                    self._last_event = event
                except (ValueError, KeyError, TypeError):
                    self._keep(line)  # some library printed it
                else:
                    self._on_event(event)

    def _read_log(self) -> None:
        with cast(IO[str], self._process.stderr) as lines:
            for line in lines:
                self._keep(line)

    def _keep(self, line: str) -> None:
        text = line[:LOG_LINE_CHARS].rstrip().replace("\0", "")
        self._log.append(f"{text}\n")
        logger.info("%s: %s", self.launch.name, text)
