from collections.abc import Iterator
from contextlib import contextmanager

import click

from kvdash.cli._django import start_django
from kvdash.cli._server import address_options, exit_on_signals, serve
from kvdash_inference.errors import InputError
from kvdash_inference.listening import listen


@click.command()
@address_options
def command(host: str, port: int) -> None:
    """Run all of kvdash in one process.

    The pages, the API, a worker for this machine and the scheduler. No other server is needed.
    """
    exit_on_signals()
    with only_instance(), listen(host, port) as listener:
        start_django()
        from kvdash.fleet.worker.running import embedded_worker

        with embedded_worker():
            serve(listener)


@contextmanager
def only_instance() -> Iterator[None]:
    """Two workers on one home would start every engine twice."""
    from filelock import FileLock, Timeout

    from kvdash.home import open_home

    home = open_home()
    try:
        held = FileLock(home / "up.lock", mode=0o600).acquire(blocking=False)
    except Timeout as error:
        message = f"kvdash already runs on {home}. Stop it, or set KVDASH_HOME to another folder."
        raise InputError(message) from error
    with held:
        yield
