"""What the kernels' tiles and grids depend on."""

from dataclasses import dataclass

import torch
from triton.runtime import driver


@dataclass(frozen=True)
class GpuProperties:
    capability: tuple[int, int]
    processors: int
    shared_bytes: int
    """The most shared memory that one program may take."""

    @classmethod
    def of(cls, device: torch.device) -> "GpuProperties":
        if device.type != "cuda":
            return INTERPRETER
        card = torch.cuda.get_device_properties(device)
        shared_bytes = driver.active.utils.get_device_properties(device.index or 0)["max_shared_mem"]
        return cls((card.major, card.minor), card.multi_processor_count, shared_bytes)

    @property
    def is_large(self) -> bool:
        """Data-centre cards have this much shared memory, and the others 99 KiB."""
        return self.shared_bytes >= 160 << 10

    @property
    def converts_fp8(self) -> bool:
        return self.capability >= (8, 9)


INTERPRETER = GpuProperties((8, 0), processors=2, shared_bytes=163 << 10)
