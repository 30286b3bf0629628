"""What a check needs to know of a device. The CPU is one too."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from kvdash_inference.hardware.units import GIB

Capability = tuple[int, int]
DeviceKind = Literal["cuda", "rocm", "cpu"]
Link = Literal["nvlink", "xgmi", "pcie", "network"]

# What a PCIe 4.0 x16 link carries from pinned memory. Generation 5 doubles it.
HOST_LINK_GB_S = 25

_FIRST_WITH_BFLOAT16: Capability = (8, 0)
_LINK_NAMES = {"nvlink": "NVLink", "xgmi": "xGMI", "pcie": "PCIe", "network": "Network"}
_NVIDIA_ARCHITECTURES = {
    (10, 0): "Blackwell",
    (9, 0): "Hopper",
    (8, 9): "Ada",
    (8, 0): "Ampere",
    (7, 5): "Turing",
    (7, 0): "Volta",
}
_AMD_ARCHITECTURES = {"gfx90a": "CDNA 2", "gfx94": "CDNA 3", "gfx95": "CDNA 4", "gfx11": "RDNA 3", "gfx120": "RDNA 4"}


@dataclass(frozen=True)
class Device:
    """Rates are nominal peaks, dense, and of one direction. None is a figure that is not known."""

    name: str
    memory_bytes: int
    """The total that CUDA or ROCm reports; for the CPU, the machine's memory."""
    kind: DeviceKind = "cuda"
    capability: Capability | None = None
    """NVIDIA's compute capability. An AMD card has a `gfx_target` instead."""
    bandwidth_gb_s: float | None = None
    tflops: float | None = None
    """In 16 bits, accumulating in 32."""
    free_bytes: int | None = None
    """What nothing else holds, where a real device was looked at. None for an empty device."""
    gfx_target: str | None = None
    fp8_tflops: float | None = None
    fp4_tflops: float | None = None
    int8_tops: float | None = None
    """These three are None too for a card that has no such arithmetic."""
    host_link_gb_s: float | None = None
    link: Link | None = None
    """What joins it to other cards. xGMI is a mesh: each peer has a seventh of the bandwidth."""
    link_gb_s: float | None = None
    linked_devices: int = 8
    """How many cards the link joins. Others are reached over PCIe, or the network."""
    node_devices: int = 8
    has_unified_memory: bool = False
    """Its memory is the host's, so offloading frees nothing."""
    is_slice: bool = False
    """A MIG slice, which cannot exchange tensors with any other device."""

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def shares_host_memory(self) -> bool:
        return self.is_cpu or self.has_unified_memory

    @property
    def is_rocm(self) -> bool:
        return self.kind == "rocm"

    @property
    def has_bfloat16(self) -> bool:
        """A card of unknown capability is taken to be a current one."""
        return self.capability is None or self.capability >= _FIRST_WITH_BFLOAT16

    @property
    def capability_name(self) -> str:
        """Such as `9.0` or `gfx942`; empty where it is not known."""
        return self.gfx_target or ".".join(map(str, self.capability or ()))

    @property
    def architecture(self) -> str | None:
        if target := self.gfx_target:
            names = (name for start, name in _AMD_ARCHITECTURES.items() if target.startswith(start))
        else:
            capability = self.capability or (0, 0)
            names = (name for first, name in _NVIDIA_ARCHITECTURES.items() if capability >= first)
        return next(names, None)

    @property
    def link_name(self) -> str | None:
        return self.link and _LINK_NAMES[self.link]

    @property
    def usable_bytes(self) -> int:
        return self.memory_bytes if self.free_bytes is None else min(self.free_bytes, self.memory_bytes)

    def bytes_beside_host_cache(self, host_cache_gib: float) -> int:
        """What is usable, of which a cache on the host takes its share where memory is unified."""
        return max(0, self.usable_bytes - self.has_unified_memory * int(host_cache_gib * GIB))

    def with_memory_gib(self, memory_gib: float) -> "Device":
        return replace(self, memory_bytes=int(memory_gib * GIB), free_bytes=None)

    def in_node(self, gpus_per_node: int | None, linked_gpus: int | None) -> "Device":
        """In a machine that is not the catalogue's. A card that has no link of its own gains none."""
        if self.is_slice or not (gpus_per_node or linked_gpus):
            return self
        node = gpus_per_node or self.node_devices
        if self.link not in ("nvlink", "xgmi") or linked_gpus == 1:
            link = "pcie" if node > 1 else self.link
            return replace(self, link=link, link_gb_s=self.host_link_gb_s, linked_devices=node, node_devices=node)
        spans_nodes = self.linked_devices > self.node_devices
        linked = linked_gpus or (self.linked_devices if spans_nodes else min(self.linked_devices, node))
        return replace(self, linked_devices=linked, node_devices=node)

    def with_capability(self, name: str) -> "Device":
        """From a `capability_name`, which also tells the card's maker."""
        if name.startswith("gfx"):
            return replace(self, kind="rocm", capability=None, gfx_target=name)
        major, minor = name.split(".")
        return replace(self, kind="cuda", capability=(int(major), int(minor)), gfx_target=None)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"capability": list(self.capability) if self.capability else None}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Device":
        capability = fields.get("capability")
        return cls(**{**fields, "capability": tuple(capability) if capability else None})
