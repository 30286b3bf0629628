"""The socket of an HTTP server, the dashboard's or an engine's."""

import resource
import socket

from kvdash_inference.errors import InputError

# The usual limit of 1,024 is less than an engine's queue,
# so overload would drop connections before it gave 429.
_OPEN_FILES = 10_240


def listen(host: str, port: int) -> socket.socket:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        wanted = hard if 0 <= hard < _OPEN_FILES else _OPEN_FILES
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        raise InputError(message, field="port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
