"""Weight offload: which whole layers live on the host. The check and the engine both ask here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from kvdash_inference.hardware.units import GIB

# One layer is computed from one buffer while the next is copied into the other.
STAGING_BUFFERS = 2


@dataclass(frozen=True)
class Offload:
    layers: tuple[int, ...] = ()
    """Positions among the layers that were offered, in order."""
    host_bytes: int = 0
    staging_bytes: int = 0

    @property
    def freed_bytes(self) -> int:
        return self.host_bytes - self.staging_bytes


_NONE = Offload()


def plan_offload(layer_bytes: Sequence[int], cpu_offload_gb: float) -> Offload:
    """The layers that free the most within the allowance; none if staging would cost it all."""
    return _best(tuple(layer_bytes), int(cpu_offload_gb * GIB)) if cpu_offload_gb else _NONE


@lru_cache(maxsize=1024)
def _best(layer_bytes: tuple[int, ...], allowance_bytes: int) -> Offload:
    best = _NONE
    # The largest layer moved sets the staging size, so leaving it behind can free more.
    for largest_bytes in sorted(set(layer_bytes), reverse=True):
        plan = _fill(layer_bytes, largest_bytes, allowance_bytes)
        if plan.freed_bytes > best.freed_bytes:
            best = plan
    return best


def _fill(layer_bytes: Sequence[int], largest_bytes: int, allowance_bytes: int) -> Offload:
    moved, host_bytes = [], 0
    for position in sorted(range(len(layer_bytes)), key=layer_bytes.__getitem__, reverse=True):
        if layer_bytes[position] <= min(largest_bytes, allowance_bytes - host_bytes):
            moved.append(position)
            host_bytes += layer_bytes[position]
    return Offload(tuple(sorted(moved)), host_bytes, STAGING_BUFFERS * largest_bytes)
