"""A rank in a child process: it does what the front end asks, and leaves its logits in memory that they share."""

import mmap
import os
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import torch
from torch import Tensor

from kvdash_inference.engine.devices import open_device
from kvdash_inference.engine.mesh import Mesh, Seat
from kvdash_inference.engine.rank import Rank
from kvdash_inference.errors import InputError


@dataclass(frozen=True)
class SharedLogits:
    """Each rank of the last stage writes its own columns, so logits are neither gathered nor pickled."""

    fd: int
    rows: int
    vocab_size: int

    def map(self) -> Tensor:
        size_bytes = self.rows * self.vocab_size * torch.float32.itemsize
        os.ftruncate(self.fd, size_bytes)
        return torch.frombuffer(mmap.mmap(self.fd, size_bytes), dtype=torch.float32).view(self.rows, self.vocab_size)


@dataclass(frozen=True)
class Greeting:
    """The front end's first message."""

    seat: Seat
    device_kind: str
    port: int
    listener_fd: int | None
    logits: SharedLogits


def serve(front_end: Connection) -> None:
    with suppress(EOFError, ConnectionError):
        try:
            _obey(front_end, front_end.recv())
        except (EOFError, ConnectionError):
            raise
        except InputError as error:
            front_end.send(("bad input", error))
        except Exception as error:
            traceback.print_exc()
            front_end.send(("failure", f"{type(error).__name__}: {error}"))
        # The front end reads the reason and then ends every rank. Leaving first would give it another reason.
        while True:
            front_end.recv_bytes()


def _obey(front_end: Connection, greeting: Greeting) -> None:
    def progress(*report: object) -> None:
        if seat.rank == 0:
            front_end.send(("progress", report))

    seat = greeting.seat
    torch_device, device = open_device(greeting.device_kind, seat.rank)
    mesh = Mesh.join(seat, torch_device, greeting.port, greeting.listener_fd)
    rank = Rank(torch_device, device, mesh, progress)
    own_logits = mesh.shard.of(greeting.logits.map(), dim=1)
    while True:
        method, arguments = front_end.recv()
        result = method(rank, *arguments)
        if isinstance(result, Tensor):
            own_logits[: len(result)] = result
            result = None
        front_end.send(("result", result))
