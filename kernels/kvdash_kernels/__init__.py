"""Fused model operations on a paged cache, behind one interface: plain torch, numba and Triton."""

from pkgutil import resolve_name

import torch

from kvdash_kernels.backend import Backend
from kvdash_kernels.sampling import BatchSampler

# Imported on use, so that a CPU needs no Triton and a GPU no numba.
BACKENDS = {
    "reference": "kvdash_kernels.reference.backend:ReferenceBackend",
    "cpu": "kvdash_kernels.cpu.backend:CpuBackend",
    "gpu": "kvdash_kernels.gpu.backend:GpuBackend",
}
SAMPLERS = {
    "reference": "kvdash_kernels.reference.sampler:ReferenceSampler",
    "cpu": "kvdash_kernels.cpu.sampler:CpuSampler",
    "gpu": "kvdash_kernels.gpu.sampler:GpuSampler",
}
_OLDEST_FOR_TRITON = (8, 0)


def choose_backend(device_type: str, capability: tuple[int, int] | None = None) -> str:
    """The name of the fastest back end for a device."""
    if device_type == "cpu":
        return "cpu"
    return "gpu" if capability and capability >= _OLDEST_FOR_TRITON else "reference"


def load_backend(name: str, device: torch.device, dtype: torch.dtype) -> Backend:
    return resolve_name(BACKENDS[name])(device, dtype)


def load_sampler(name: str, device: torch.device) -> BatchSampler:
    return resolve_name(SAMPLERS[name])(device)
