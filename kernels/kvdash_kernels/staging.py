"""Host arrays on their way to a device. A copy from pageable memory may wait for a busy GPU."""

import numpy as np
import torch
from torch import Tensor


def stage(array: np.ndarray, device: torch.device) -> Tensor:
    """For a GPU, a pinned copy. torch reuses its memory only once the device has read it."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory() if device.type == "cuda" else tensor


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    return stage(array, device).to(device, non_blocking=True)
