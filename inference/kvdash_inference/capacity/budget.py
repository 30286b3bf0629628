"""How a device's memory is known: as an estimate with a range, or as a real start measured it."""

from dataclasses import dataclass
from typing import NamedTuple

from kvdash_inference.capacity.result import Basis


class Estimate(NamedTuple):
    low_bytes: int
    likely_bytes: int
    high_bytes: int

    def plus(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.low_bytes + other.low_bytes, self.likely_bytes + other.likely_bytes, self.high_bytes + other.high_bytes
        )

    @classmethod
    def exactly(cls, size_bytes: int) -> "Estimate":
        return cls(size_bytes, size_bytes, size_bytes)


@dataclass(frozen=True)
class Measured:
    """What a real start found on a stage's tightest rank. Each figure that is given replaces its estimate."""

    weights_bytes: int | None = None
    """On the device, staging buffers included."""
    activation_bytes: int | None = None
    overhead_bytes: int | None = None
    kv_available_bytes: int | None = None

    def bases(self) -> dict[str, Basis]:
        """The fields of a `MemoryBreakdown` that this start changes."""
        sizes = {"weights": self.weights_bytes, "activation": self.activation_bytes, "overhead": self.overhead_bytes}
        return {f"{part}_basis": "measured" for part, size_bytes in sizes.items() if size_bytes is not None}
