"""What holds of a device under every engine."""

from collections.abc import Iterator

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device


def require_joinable(device: Device, shape: ModelShape, parallelism: Parallelism) -> None:
    """Data-parallel copies of a dense model exchange nothing, so each may have a slice."""
    copies = 1 if shape.has_experts else parallelism.data
    if device.is_slice and parallelism.ranks > copies:
        raise InputError(
            f"MIG slices cannot exchange tensors, so a model cannot be split over {parallelism.ranks} "
            "of them. Use a larger slice or whole cards, or run one replica on each slice.",
            field="hardware.count",
        )


def device_notices(device: Device) -> Iterator[Notice]:
    if not (device.is_cpu or device.capability_name):
        maker = "AMD" if device.is_rocm else "NVIDIA"
        yield Notice(
            "card_assumed",
            f"kvdash knows {device.name} only by its memory, and takes it for a current {maker} card. "
            "An older one may lack the kernels for this model or format.",
        )
