"""A whole cluster on loopback: Redis, PostgreSQL, a head that cannot import torch, and two workers."""

import subprocess
import time
from contextlib import ExitStack, contextmanager

from support.flows import read_until, save_tiny_model, without_torch
from support.server import KVDASH, environment, running
from support.services import free_port, redis_server, restartable_postgres

HOSTS = ("north", "south")


class Cluster:
    """Each part can be stopped and started by its name: redis, postgres, web, beat, north or south."""

    def __init__(self, folder, serve_postgres):
        self.folder = folder
        self.processes = {}
        self.model = save_tiny_model(folder / "models" / "tiny")
        self.northern_model = save_tiny_model(folder / "northern-models" / "tiny")
        self._serve_postgres = serve_postgres
        self._ports = {"redis": free_port(), "web": free_port()}
        self._urls = {}
        self._running = {}
        self._no_torch = without_torch(folder)

    def start(self, *names):
        for name in [name for name in names if name not in self._running]:
            stack = self._running[name] = ExitStack()
            if name == "redis":
                self._urls["REDIS_URL"] = stack.enter_context(redis_server(self._ports[name]))
            elif name == "postgres":
                self._urls["DATABASE_URL"] = stack.enter_context(self._serve_postgres())
            elif name == "web":
                home, port = self.folder / "head", self._ports[name]
                self.web = stack.enter_context(running(home, "web", port, **self.variables(name)))
                self.processes[name] = self.web.process
            else:
                self.processes[name] = stack.enter_context(self._command(name))

    def stop(self, *names):
        for name in [name for name in names if name in self._running]:
            self._running.pop(name).close()

    def kill(self, name):
        self.processes[name].kill()
        self.stop(name)

    def variables(self, name):
        folders = [self.model.parent, *([] if name == "south" else [self.northern_model.parent])]
        shared = self._urls | {"KVDASH_MODEL_FOLDERS": ",".join(map(str, folders)), "CUDA_VISIBLE_DEVICES": ""}
        return shared if name in HOSTS else shared | self._no_torch

    def host(self, name, state="online"):
        def find(hosts):
            return next((host for host in hosts["items"] if (host["name"], host["state"]) == (name, state)), None)

        return find(read_until(self.client, "/api/v1/hosts", find))

    @contextmanager
    def _command(self, name):
        arguments = ["worker", "--name", name, "--cpu"] if name in HOSTS else [name]
        variables = environment(self.folder / name, **self.variables(name))
        with (
            (self.folder / f"{name}-{time.monotonic_ns()}.log").open("w") as log,
            subprocess.Popen([KVDASH, *arguments], env=variables, stdout=log, stderr=log) as process,
        ):
            try:
                yield process
                process.terminate()
                process.wait(timeout=150)
            finally:
                process.kill()


@contextmanager
def running_cluster(folder):
    with restartable_postgres() as serve_postgres:
        cluster = Cluster(folder, serve_postgres)
        try:
            cluster.start("redis", "postgres", "beat", *HOSTS, "web")
            with cluster.web.client() as cluster.client:
                yield cluster
        finally:
            cluster.stop(*HOSTS, "beat", "web", "redis", "postgres")
