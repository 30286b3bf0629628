"""Which host a worker is, and the lock that makes it the only one."""

import fcntl
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from django.conf import settings

from kvdash_inference.errors import InputError

LOCK_WAIT_S = 10
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class Identity:
    name: str
    address: str
    """Where its engines listen, and the gateway reaches them."""
    offers_cpu: bool
    key: str
    """Outlives the process, so it tells a restarted worker from another of the same name."""
    lock: IO[bytes]


@contextmanager
def claim_identity(name: str, address: str, *, offers_cpu: bool) -> Iterator[Identity]:
    path = settings.KVDASH_HOME / "hosts" / f"{name}.lock"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with path.open("a+b", buffering=0) as lock:
        _acquire(lock, name)
        if lock.tell() == 0:
            lock.write(secrets.token_hex(16).encode())
        yield Identity(name, address, offers_cpu, path.read_text(), lock)


def machine_id() -> str:
    """Linux's boot id is the same in a machine's containers, and differs between disk clones."""
    return BOOT_ID.read_text().strip() if BOOT_ID.exists() else socket.gethostname()


def own_keys() -> list[str]:
    """Of every worker that has run with this home."""
    return [path.read_text() for path in settings.KVDASH_HOME.glob("hosts/*.lock")]


def _acquire(lock: IO[bytes], name: str) -> None:
    """The engines of a killed worker hold the lock for the moment that they take to exit."""
    deadline = time.monotonic() + LOCK_WAIT_S
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise InputError(
                    f"A worker for the host {name!r} already runs with this KVDASH_HOME "
                    f"({settings.KVDASH_HOME}). "
                    "Stop it first, or give this one another name or home.",
                    field="name",
                ) from None
            time.sleep(0.05)
