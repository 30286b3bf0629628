"""A rank's place among the others, and how they talk. The ranks of a stage are consecutive."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, distributed
from torch.nn import functional

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.models.shard import Shard
from kvdash_kernels.ops import Callback

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class RankPlace:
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
class ParallelState:
    place: RankPlace = field(default_factory=RankPlace)
    shard: Shard = field(default_factory=Shard)
    stage_group: "distributed.ProcessGroup | None" = None

    @classmethod
    def join(cls, place: RankPlace, device: torch.device, port: int, listener_fd: int | None) -> "ParallelState":
        """Rank 0 serves the rendezvous on a bound socket: torch itself would listen everywhere."""
        rank, world_size, tensor_size = place.rank, place.world_size, place.parallelism.tensor
        store = distributed.TCPStore(LOOPBACK, port, world_size, rank == 0, master_listen_fd=listener_fd)
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)
        group, _ = distributed.new_subgroups(tensor_size)
        all_reduce = partial(distributed.all_reduce, group=group)
        return cls(place, Shard(rank % tensor_size, tensor_size, all_reduce), group)

    def receive_hidden(self) -> Callback:
        source = self.place.rank - self.place.parallelism.tensor
        return Callback(lambda hidden, _: distributed.recv(hidden, source))

    def send_hidden(self) -> Callback:
        target = self.place.rank + self.place.parallelism.tensor
        return Callback(lambda hidden, _: distributed.send(hidden, target))

    def gather_logits(self, own: Tensor | None, vocab_size: int) -> Tensor | None:
        """Whole rows on the last rank, from the columns that each rank of its stage has."""
        count, last_rank = self.shard.count, self.place.world_size - 1
        if own is None or count == 1:
            return own
        if missing := ceil_div(vocab_size, count) - own.shape[1]:
            own = functional.pad(own, (0, missing))
        if self.place.rank != last_rank:
            distributed.gather(own, None, last_rank, self.stage_group)
            return None
        parts = list(own.new_empty(count, *own.shape))
        distributed.gather(own, parts, last_rank, self.stage_group)
        widths = (len(range(index, vocab_size, count)) for index in range(count))
        return torch.cat([part[:, :width] for part, width in zip(parts, widths, strict=True)], 1)

    def broadcast_tokens(self, tokens: Tensor) -> None:
        """From the last rank. Each group that NCCL uses takes memory, so one stage uses its own."""
        if self.place.world_size > 1:
            group = self.stage_group if self.place.parallelism.pipeline == 1 else None
            distributed.broadcast(tokens, self.place.world_size - 1, group)
