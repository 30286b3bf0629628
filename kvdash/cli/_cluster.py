"""Starting a process that is only a part of a cluster."""

import os

from kvdash.cli._django import start_django
from kvdash.cli._server import exit_on_signals
from kvdash_inference.errors import InputError


def join_cluster() -> str:
    """Starts Django, and gives the address of Redis."""
    if not (redis_url := os.environ.get("REDIS_URL")):
        message = "Set REDIS_URL to the cluster's Redis. On one machine, `kvdash up` needs none."
        raise InputError(message)
    exit_on_signals()
    start_django()
    return redis_url
