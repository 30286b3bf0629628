"""A rank in a child process, which runs the front end's calls."""

import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from kvdash_inference.engine.devices import open_device
from kvdash_inference.engine.parallel_state import ParallelState, RankPlace
from kvdash_inference.engine.rank import Rank
from kvdash_inference.errors import InputError


@dataclass(frozen=True)
class RankConfig:
    """The front end's first message."""

    place: RankPlace
    device_kind: str
    port: int
    listener_fd: int | None


def serve(front_end: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        try:
            _serve_calls(front_end, front_end.recv())
        except (EOFError, ConnectionError):
            raise
        except InputError as error:
            front_end.send(("bad input", error))
        except Exception as error:
            traceback.print_exc()
            front_end.send(("failure", f"{type(error).__name__}: {error}"))
        # The front end reads the reason and ends every rank. Leaving first would hide the reason.
        while True:
            front_end.recv_bytes()


def _serve_calls(front_end: Connection, config: RankConfig) -> None:
    def progress(*report: object) -> None:
        if place.rank == 0:
            front_end.send(("progress", report))

    place = config.place
    torch_device, device = open_device(config.device_kind, place.rank)
    parallel = ParallelState.join(place, torch_device, config.port, config.listener_fd)
    rank = Rank(torch_device, device, parallel, progress)
    while True:
        method, arguments = front_end.recv()
        front_end.send(("result", method(rank, *arguments)))
