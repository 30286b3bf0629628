"""Where a rank stands among the others, and how it talks to them. Ranks of one pipeline stage are neighbours."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import distributed

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.models.shard import Shard
from kvdash_kernels.ops import Call

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Seat:
    rank: int = 0
    parallelism: Parallelism = field(default_factory=Parallelism)

    @property
    def world_size(self) -> int:
        return self.parallelism.ranks

    @property
    def stage(self) -> int:
        return self.rank // self.parallelism.tensor

    @property
    def is_first_stage(self) -> bool:
        return self.stage == 0

    @property
    def is_last_stage(self) -> bool:
        return self.stage == self.parallelism.pipeline - 1


@dataclass(frozen=True)
class Mesh:
    seat: Seat = field(default_factory=Seat)
    shard: Shard = field(default_factory=Shard)

    @classmethod
    def join(cls, seat: Seat, device: torch.device, port: int, listener_fd: int | None) -> "Mesh":
        """Rank 0 serves the rendezvous, on a socket that is already bound: torch itself would listen everywhere."""
        store = distributed.TCPStore(LOOPBACK, port, seat.world_size, seat.rank == 0, master_listen_fd=listener_fd)
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=seat.rank, world_size=seat.world_size)
        group, _ = distributed.new_subgroups(seat.parallelism.tensor)
        all_reduce = partial(distributed.all_reduce, group=group)
        return cls(seat, Shard(seat.rank % seat.parallelism.tensor, seat.parallelism.tensor, all_reduce))

    def receive_hidden(self) -> Call:
        return Call(lambda hidden, _: distributed.recv(hidden, self.seat.rank - self.seat.parallelism.tensor))

    def send_hidden(self) -> Call:
        return Call(lambda hidden, _: distributed.send(hidden, self.seat.rank + self.seat.parallelism.tensor))
