"""The real `kvdash` command, in processes of its own."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

KVDASH = str(Path(sys.executable).with_name("kvdash"))
# Enough for an engine to compile its kernels from cold, on slow cores that it shares with other tests.
PATIENCE_S = 280


def environment(home, **variables):
    """`kvdash` is this Python's, unless `PATH` is given."""
    path = os.pathsep.join([str(Path(KVDASH).parent), os.environ["PATH"]])
    return {**os.environ, "KVDASH_HOME": str(home), "PATH": path, **variables}


def run_kvdash(home, *arguments, **variables):
    return subprocess.run(["kvdash", *arguments], env=environment(home, **variables), capture_output=True, text=True)


def wait_until(condition, timeout_s=PATIENCE_S, every_s=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(every_s)
    return value


@dataclass
class Server:
    home: Path
    variables: dict
    process: subprocess.Popen
    log: Path
    url: str = ""

    def run(self, *arguments):
        """The last line that another command prints, on this server's home."""
        done = run_kvdash(self.home, *arguments, **self.variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()[-1]

    def printed(self, pattern):
        """Waits for `pattern` in the server's output, and gives its first group."""

        def search():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return wait_until(search)[1]

    def first_link(self):
        return self.printed(r"one-time link: (\S+)\n")

    def token(self, role="admin"):
        return self.run("token", "create", role, "--role", role)

    def client(self, role="admin"):
        headers = {"Authorization": f"Bearer {self.token(role)}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE_S)


@contextmanager
def running(home, command="up", port=0, **variables):
    """`kvdash up` or `kvdash web`, ready. Keyword arguments are environment variables."""
    home.mkdir(parents=True, exist_ok=True)
    log = home / f"{command}-{time.monotonic_ns()}.log"
    with log.open("w") as output:
        arguments = ["kvdash", command, "--port", str(port)]
        process = subprocess.Popen(arguments, env=environment(home, **variables), stdout=output, stderr=output)
    try:
        server = Server(home, variables, process, log)
        server.url = server.printed(r"listening on (\S+)\n")
        httpx.get(f"{server.url}/healthz", timeout=PATIENCE_S).raise_for_status()
        yield server
    finally:
        process.terminate()
        try:
            process.wait(timeout=60)
        finally:
            process.kill()
