"""A real server, with this process set up as another part of the same installation."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import django

from support.server import Server, running


@contextmanager
def joined(command: str, **variables: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as home, running(Path(home), command, **variables) as server:
        os.environ.update(variables, KVDASH_HOME=home, KVDASH_LOG_LEVEL="WARNING")
        os.environ["DJANGO_SETTINGS_MODULE"] = "kvdash.settings"
        django.setup()
        yield server
