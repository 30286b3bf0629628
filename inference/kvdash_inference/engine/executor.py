"""Runs an engine's ranks: one in this process, or several in child processes."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, Protocol, cast

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.engine.devices import open_device
from kvdash_inference.engine.failures import EngineFailed
from kvdash_inference.engine.parallel_state import LOOPBACK, ParallelState, RankPlace
from kvdash_inference.engine.rank import Progress, Rank
from kvdash_inference.engine.rank_server import RankConfig
from kvdash_inference.errors import InputError

_EXIT_WAIT_S = 1


class Executor(Protocol):
    def call(self, method: Callable[..., Any], *arguments: object) -> list[Any]:
        """Call a method of `Rank` on all of them at once, and give their results in rank order."""

    def close(self) -> None: ...


class UniprocExecutor:
    def __init__(self, device_kind: str, progress: Progress) -> None:
        self._rank = Rank(*open_device(device_kind, 0), ParallelState(), progress)

    def call(self, method: Callable[..., Any], *arguments: object) -> list[Any]:
        return [method(self._rank, *arguments)]

    def close(self) -> None:
        vars(self).pop("_rank", None)


class MultiprocExecutor:
    """When one rank dies, all are ended. Each also exits with this process, however that ends."""

    def __init__(
        self,
        device_kind: str,
        parallelism: Parallelism,
        progress: Progress,
        on_failure: Callable[[str], object],
    ) -> None:
        self._progress = progress
        self._on_failure = on_failure
        self._ending = threading.Lock()
        self._why_ended: Future[str] = Future()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._connections: list[Connection] = []
        with socket.create_server((LOOPBACK, 0)) as listener, ExitStack() as unless_spawned:
            unless_spawned.callback(self.close)
            for rank in range(parallelism.ranks):
                listener_fd = listener.fileno() if rank == 0 else None
                place, port = RankPlace(rank, parallelism), listener.getsockname()[1]
                self._spawn(RankConfig(place, device_kind, port, listener_fd))
            unless_spawned.pop_all()

    def call(self, method: Callable[..., Any], *arguments: object) -> list[Any]:
        message = pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL)
        for rank, connection in enumerate(self._connections):
            try:
                connection.send_bytes(message)
            except OSError:
                self._fail(self._exit_reason(rank))
        results: dict[Connection, Any] = {}
        while pending := [each for each in self._connections if each not in results]:
            for connection in cast(list[Connection], wait(pending)):
                self._receive(connection, results)
        return [results[connection] for connection in self._connections]

    def close(self) -> None:
        self._end("The engine was closed.")
        for process, connection in zip(self._processes, self._connections, strict=True):
            process.wait()
            assert process.stdin
            process.stdin.close()
            connection.close()

    def _spawn(self, config: RankConfig) -> None:
        ours, theirs = Pipe()
        ours.send(config)
        descriptors = theirs.fileno(), config.listener_fd
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kvdash_inference.engine.rank_main", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[fd for fd in descriptors if fd is not None],
                env=_environment(config.place.world_size),
                # Signals to the group are for the front end, which first finishes its requests.
                start_new_session=True,
            )
        self._processes.append(process)
        self._connections.append(ours)
        rank = config.place.rank
        threading.Thread(target=self._watch, args=(rank,), name="rank-watcher", daemon=True).start()

    def _receive(self, connection: Connection, results: dict[Connection, Any]) -> None:
        rank = self._connections.index(connection)
        try:
            answer = connection.recv()
        except (EOFError, OSError):
            self._fail(self._exit_reason(rank))
        match answer:
            case "result", result:
                results[connection] = result
            case "progress", report:
                self._progress(*report)
            case "bad input", InputError() as error:
                raise error
            case "failure", text:
                # A rank fails when its peer dies, and may say so before the death is seen.
                with suppress(TimeoutError):
                    self._why_ended.result(_EXIT_WAIT_S)
                self._fail(f"Rank {rank} failed: {text}")

    def _watch(self, rank: int) -> None:
        if self._end(why := self._exit_reason(rank)):
            self._on_failure(why)

    def _exit_reason(self, rank: int) -> str:
        """Waits for the rank's process to end."""
        code = self._processes[rank].wait()
        how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        return f"Rank {rank} {how}."

    def _fail(self, why: str) -> NoReturn:
        if self._end(why):
            self._on_failure(why)
        raise EngineFailed(self._why_ended.result()) from None

    def _end(self, why: str) -> bool:
        """Kill every rank. True for the first reason given, which is the cause of the others."""
        with self._ending:
            if is_first := not self._why_ended.done():
                self._why_ended.set_result(why)
            for process in self._processes:
                process.kill()
        return is_first


def _environment(world_size: int) -> dict[str, str]:
    threads = str(max(1, len(os.sched_getaffinity(0)) // world_size))
    shared_cores = {"OMP_NUM_THREADS": threads, "NUMBA_NUM_THREADS": threads, "OMP_WAIT_POLICY": "PASSIVE"}
    same_code = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    loopback_only = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return shared_cores | dict(os.environ) | same_code | loopback_only
