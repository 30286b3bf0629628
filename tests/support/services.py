"""Real Redis and PostgreSQL servers on loopback, each with nothing in it."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg
import redis

from support.server import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def redis_server(port=None):
    """Gives its URL. To restart it, enter again with the same port."""
    port = port or free_port()
    with _process(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], signal.SIGTERM):
        url = f"redis://127.0.0.1:{port}/0"
        wait_until(lambda: _opens(lambda: redis.Redis.from_url(url).ping(), redis.ConnectionError))
        yield url


@contextmanager
def postgres_server():
    """Gives the URL of an empty database."""
    with restartable_postgres() as serve, serve() as url:
        yield url


@contextmanager
def restartable_postgres():
    """Gives a context manager that serves the same data at the same URL, each time that it is entered."""
    # Debian keeps the server's programs off the path, and PostgreSQL refuses to run as root.
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).parent
    user, port = "postgres" if os.getuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory(prefix="kvdash-postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        initdb = [programs / "initdb", "-D", folder, "-U", "kvdash", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        server = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]

        @contextmanager
        def serve():
            with _process(server, signal.SIGINT, user=user, cwd=folder):
                url = f"postgres://kvdash@127.0.0.1:{port}/postgres"
                wait_until(lambda: _opens(lambda: psycopg.connect(url).close(), psycopg.OperationalError))
                yield url

        yield serve


@contextmanager
def _process(arguments, stop_signal, **options):
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.send_signal(stop_signal)


def _opens(connect, refusal):
    try:
        connect()
    except refusal:
        return False
    return True
