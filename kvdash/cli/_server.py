"""The web server that `up` and `web` run."""

import gc
import signal
import socket
import sys
import warnings
from collections.abc import Callable

import click

DEFAULT_PORT = 8000
SHUTDOWN_GRACE_S = 5


def address_options(command: Callable[..., None]) -> Callable[..., None]:
    host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
    port = click.option(
        "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 takes a free port."
    )
    return host(port(command))


def exit_on_signals() -> None:
    """uvicorn raises the signal again once it has stopped, which would skip every `finally`."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))


def serve(listener: socket.socket) -> None:
    import uvicorn
    from django.urls import reverse

    from kvdash.asgi import application

    reverse("accounts:sign-in")  # Imports every view now, so that the first request does not wait for it.
    # Django says this of each static file from WhiteNoise. They are small enough to read whole.
    warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
    config = uvicorn.Config(
        application,
        log_config=None,
        access_log=False,
        server_header=False,
        # `accounts.proxy` reads forwarded addresses, and must see the real peer to trust it.
        proxy_headers=False,
        ws_per_message_deflate=False,
        ws_max_size=1 << 16,
        timeout_graceful_shutdown=SHUTDOWN_GRACE_S,
    )
    # By default, waking a thousand websockets sets off collections that stall every one of them.
    gc.freeze()
    gc.set_threshold(50_000)
    _announce(listener)
    uvicorn.Server(config).run([listener])


def _announce(listener: socket.socket) -> None:
    from django.conf import settings
    from django.db import connection

    from kvdash.accounts.models import User
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.accounts.services.links import create_link
    from kvdash.accounts.services.users import first_admin
    from kvdash.web.site_url import address_file, public_url
    from kvdash.web.transactions import serial_transactions

    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "[::1]", "::1": "[::1]"}.get(host, host)
    settings.ALLOWED_HOSTS.append(host)
    address_file().write_text(f"http://{host}:{port}")
    click.echo(f"kvdash is listening on http://{host}:{port}")
    if not User.objects.exclude(last_login=None).exists():
        with serial_transactions():  # Web processes that start together must make one admin between them.
            link = create_link(COMMAND_LINE, first_admin(COMMAND_LINE))
        click.echo(f"Sign in with this one-time link: {public_url()}{link}")
    connection.close()
