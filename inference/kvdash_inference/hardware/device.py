"""What a check needs to know of a device. The CPU is one too."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from kvdash_inference.hardware.units import GIB

Capability = tuple[int, int]

# What a PCIe 4.0 x16 link carries from pinned memory. Generation 5 doubles it.
HOST_LINK_GB_S = 25

_FIRST_WITH_BFLOAT16: Capability = (8, 0)


@dataclass(frozen=True)
class Device:
    name: str
    memory_bytes: int
    """The total that CUDA reports, which is below NVML's; for the CPU, the machine's memory."""
    kind: Literal["cuda", "cpu"] = "cuda"
    capability: Capability | None = None
    bandwidth_gb_s: float | None = None
    tflops: float | None = None
    free_bytes: int | None = None
    """What nothing else holds, where a real device was looked at. None for an empty device."""

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def has_bfloat16(self) -> bool:
        """A card of unknown capability is taken to be a current one."""
        return self.capability is None or self.capability >= _FIRST_WITH_BFLOAT16

    @property
    def usable_bytes(self) -> int:
        return self.memory_bytes if self.free_bytes is None else min(self.free_bytes, self.memory_bytes)

    def with_memory_gib(self, memory_gib: float) -> "Device":
        return replace(self, memory_bytes=int(memory_gib * GIB), free_bytes=None)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"capability": list(self.capability) if self.capability else None}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Device":
        capability = fields.get("capability")
        return cls(**{**fields, "capability": tuple(capability) if capability else None})
