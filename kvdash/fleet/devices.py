"""A device as its host reports it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from kvdash_inference.hardware.device import Device

CPU = "cpu"


@dataclass(frozen=True)
class HostDevice:
    id: str
    """A GPU's or MIG slice's UUID, or `cpu` for the host's own memory."""
    device: Device
    """As if nothing ran on it."""
    others_bytes: int = 0
    """What processes other than our engines hold."""
    index: int | None = None
    utilization_percent: float | None = None
    lost: bool = False
    engines_bytes: int = 0
    """What this host's engines hold, which the machine's other workers do not count as others."""

    @property
    def is_slice(self) -> bool:
        return self.id.startswith("MIG-")

    @property
    def label(self) -> str:
        if self.device.is_cpu:
            return "CPU"
        return self.id[:12] if self.is_slice else f"GPU {self.index}"

    def free_bytes(self, claimed: Mapping[str, int]) -> int:
        return max(0, self.device.memory_bytes - self.others_bytes - claimed.get(self.id, 0))

    def answers_to(self, name: str) -> bool:
        return name.lower() in (self.id.lower(), str(self.index))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"device": self.device.to_json()}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "HostDevice":
        return cls(**{**fields, "device": _shared_device(msgspec.json.encode(fields["device"]))})


@lru_cache(maxsize=256)
def _shared_device(as_json: bytes) -> Device:
    """Thousands of cards are of a few kinds."""
    return Device.from_json(msgspec.json.decode(as_json))
