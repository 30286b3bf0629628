"""The programs that `.ci/discovery-programs` unpacks. A test that needs one skips where it is absent."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from support.project import ROOT
from support.server import wait_until


def program(name):
    path = os.pathsep.join([str(ROOT / ".venv/programs/bin"), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed: run .ci/discovery-programs")


@contextmanager
def started(name, folder, **flags):
    """Its output goes to a log in `folder`. Its state is thrown away, so it gets no time to stop."""
    arguments = [program(name), *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]
    with (folder / f"{name}.log").open("w") as log, subprocess.Popen(arguments, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until_ready(process, client, path):
    def is_ready():
        assert process.poll() is None, f"{process.args[0]} has exited: see its log"
        try:
            return client.get(path).is_success
        except httpx.TransportError:
            return False

    wait_until(is_ready)
