"""How a device's memory is known: as an estimate with a range, or as a real start measured it."""

from dataclasses import dataclass
from operator import add
from typing import NamedTuple

from kvdash_inference.capacity.result import Basis


class Estimate(NamedTuple):
    low_bytes: int
    likely_bytes: int
    high_bytes: int

    def plus(self, other: "Estimate") -> "Estimate":
        return Estimate(*map(add, self, other))

    @classmethod
    def exactly(cls, size_bytes: int) -> "Estimate":
        return cls(size_bytes, size_bytes, size_bytes)


@dataclass(frozen=True)
class Measured:
    """What a real start found on a stage's tightest rank. Each figure replaces its estimate."""

    weights_bytes: int | None = None
    """On the device, staging buffers included."""
    activation_bytes: int | None = None
    overhead_bytes: int | None = None
    kv_available_bytes: int | None = None
    kv_bound_bytes: int | None = None
    """What was left before the warm-up, where an engine sizes its cache only after that."""

    def bases(self) -> dict[str, Basis]:
        """The fields of a `MemoryBreakdown` that this start changes."""
        parts = ("weights", "activation", "overhead")
        known = (part for part in parts if getattr(self, f"{part}_bytes") is not None)
        return {f"{part}_basis": "measured" for part in known}
