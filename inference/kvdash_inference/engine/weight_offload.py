"""Layers whose matrices live on the host, and are prefetched into a staging buffer."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from kvdash_inference.capacity.rounding import round_up
from kvdash_inference.engine.transfers import Wait, copy_stream, host_bytes
from kvdash_inference.engines.kvdash.offload import STAGING_BUFFERS
from kvdash_kernels.ops import Callback, Op
from kvdash_kernels.weights import map_matrices

_ALIGNMENT_BYTES = 64

Place = Callable[[Tensor], Tensor]


class OffloadedLayers:
    """Layers take the buffers in turn. Once one has run, its buffer is refilled for the next."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = copy_stream(device)
        self._stored: list[Tensor] = []
        self._buffers: list[Tensor] = []
        self._arrivals: dict[int, Wait] = {}

    def take(self, layer: Sequence[Op]) -> Callable[[], list[Op]]:
        """Move a layer's matrices to the host. After `begin`, the result gives the layer to run."""
        sizes_bytes = (round_up(matrix.nbytes, _ALIGNMENT_BYTES) for matrix in _matrices(layer))
        stored = host_bytes(sum(sizes_bytes), self._device)
        place = _end_to_end(stored)
        self._stored.append(stored)
        on_host = _move(layer, lambda matrix: place(matrix).copy_(matrix))
        return partial(self._staged, len(self._stored) - 1, on_host)

    def begin(self) -> None:
        largest_bytes = max((stored.nbytes for stored in self._stored), default=0)
        for turn in range(min(STAGING_BUFFERS, len(self._stored))):
            self._buffers.append(torch.empty(largest_bytes, dtype=torch.uint8, device=self._device))
            self._fetch(turn)

    def _staged(self, turn: int, layer: Sequence[Op]) -> list[Op]:
        buffer = turn % STAGING_BUFFERS
        next_turn = turn + STAGING_BUFFERS if turn + STAGING_BUFFERS < len(self._stored) else buffer
        return [
            Callback(lambda *_: self._arrivals[turn]()),
            *_move(layer, _end_to_end(self._buffers[buffer])),
            Callback(lambda *_: self._fetch(next_turn)),
        ]

    def _fetch(self, turn: int) -> None:
        stored = self._stored[turn]
        buffer = self._buffers[turn % STAGING_BUFFERS][: len(stored)]
        copy = partial(buffer.copy_, stored, non_blocking=True)
        _, self._arrivals[turn] = self._stream.start(copy, lambda: None)


def _move(layer: Sequence[Op], place: Place) -> list[Op]:
    return [map_matrices(op, place) for op in layer]


def _matrices(layer: Sequence[Op]) -> list[Tensor]:
    found: list[Tensor] = []

    def note(matrix: Tensor) -> Tensor:
        found.append(matrix)
        return matrix

    _move(layer, note)
    return found


def _end_to_end(memory: Tensor) -> Place:
    """Gives each matrix in turn a view of `memory` with its shape."""
    used_bytes = 0

    def place(matrix: Tensor) -> Tensor:
        nonlocal used_bytes
        start, used_bytes = used_bytes, used_bytes + round_up(matrix.nbytes, _ALIGNMENT_BYTES)
        return memory[start : start + matrix.nbytes].view(matrix.dtype).view(matrix.shape)

    return place
