"""The GPUs of this machine, through NVML.

NVML numbers physical devices and ignores `CUDA_VISIBLE_DEVICES`, so every GPU is found whatever the
variable holds.
"""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import pynvml

from kvdash_inference.hardware.catalogue import describe_gpu
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.hardware.cuda_order import cuda_order
from kvdash_inference.hardware.device import Capability, Device


@dataclass(frozen=True)
class Gpu:
    """A card, or one MIG slice of a card."""

    index: int
    """NVML's number for the card."""
    uuid: str
    nvml_name: str
    device: Device
    total_bytes: int
    used_bytes: int
    process_bytes: Mapping[int, int] = field(default_factory=dict, hash=False)
    utilization_percent: int | None = None
    parent_uuid: str | None = None
    instance_ids: tuple[int, int] | None = None
    """A slice's GPU instance and compute instance, by which older drivers name it."""

    def held_by_others(self, own_pids: Collection[int] = ()) -> int:
        return max(0, self.used_bytes - sum(self.process_bytes.get(pid, 0) for pid in own_pids))


@dataclass(frozen=True)
class GpuInventory:
    """What can run a model. A card in MIG mode appears as its slices. Never None, but empty."""

    gpus: tuple[Gpu, ...] = ()
    lost: tuple[int, ...] = ()
    """The indices of cards that the driver counts but cannot reach."""
    problem: str | None = None

    def visible(self, cuda_visible_devices: str | None) -> tuple[Gpu, ...]:
        """What CUDA would show under this value. It stops at a name that fits none, or several."""
        if cuda_visible_devices is None:
            return self.gpus
        chosen: list[Gpu] = []
        for name in map(str.strip, cuda_visible_devices.split(",")):
            if name.isdecimal():
                name = str(self._nvml_index(int(name)))
                if int(name) in self.lost:
                    continue
            named = [gpu for gpu in self.gpus if _answers_to(gpu, name)]
            is_ambiguous_slice = len(named) > 1 and name.startswith("MIG-")
            if len({gpu.index for gpu in named}) != 1 or is_ambiguous_slice:
                break
            if any(gpu in chosen for gpu in named):
                return ()
            chosen += named
        return tuple(chosen)

    def _nvml_index(self, cuda_index: int) -> int:
        """The two agree where the cards are alike, or where CUDA is told to go by PCI address."""
        is_mixed = len({gpu.nvml_name for gpu in self.gpus}) > 1
        if is_mixed and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            indices = {(gpu.parent_uuid or gpu.uuid).removeprefix("GPU-"): gpu.index for gpu in self.gpus}
            for uuid in cuda_order()[cuda_index : cuda_index + 1]:
                return indices.get(uuid, cuda_index)
        return cuda_index

    def capability(self) -> Capability | None:
        """The lowest among the GPUs, which all of them can run."""
        return min((gpu.device.capability for gpu in self.gpus if gpu.device.capability), default=None)


def discover() -> GpuInventory:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return GpuInventory(problem=f"No NVIDIA driver answers: {error}.")
    try:
        return _read_cards()
    except pynvml.NVMLError as error:
        return GpuInventory(problem=f"The NVIDIA driver cannot count its GPUs: {error}.")
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _read_cards() -> GpuInventory:
    gpus: list[Gpu] = []
    failures = {}
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            gpus += _read_card(index)
        except pynvml.NVMLError as error:
            failures[index] = f"GPU {index} cannot be reached: {error}."
    return GpuInventory(tuple(gpus), tuple(failures), " ".join(failures.values()) or None)


def _read_card(index: int) -> list[Gpu]:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    mode = _if_offered(pynvml.nvmlDeviceGetMigMode, handle)
    if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [_read_gpu(handle, index, (major, minor))]
    slots = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle))
    slices = (_if_offered(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots)
    return [
        replace(
            _read_gpu(part, index, (major, minor)),
            parent_uuid=pynvml.nvmlDeviceGetUUID(handle),
            instance_ids=(pynvml.nvmlDeviceGetGpuInstanceId(part), pynvml.nvmlDeviceGetComputeInstanceId(part)),
        )
        for part in slices
        if part is not None
    ]


def _read_gpu(handle: Any, index: int, capability: Capability) -> Gpu:
    name = pynvml.nvmlDeviceGetName(handle)
    total_bytes, used_bytes = _read_memory(handle)
    device = describe_gpu(name, total_bytes, capability)
    processes = _if_offered(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()
    rates = _if_offered(pynvml.nvmlDeviceGetUtilizationRates, handle)
    return Gpu(
        index=index,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        nvml_name=name,
        device=replace(device, free_bytes=max(0, device.memory_bytes - used_bytes)),
        total_bytes=total_bytes,
        used_bytes=used_bytes,
        process_bytes={process.pid: process.usedGpuMemory or 0 for process in processes},
        utilization_percent=rates.gpu if rates else None,
    )


def _read_memory(handle: Any) -> tuple[int, int]:
    """Total and used bytes. Only the call's second version leaves the driver's reserve out."""
    query = pynvml.nvmlDeviceGetMemoryInfo
    if memory := _if_offered(query, handle, pynvml.nvmlMemory_v2) or _if_offered(query, handle):
        return memory.total, memory.used
    # A card that shares the host's memory, such as the GB10, reports none of its own.
    host = cpu_device()
    return host.memory_bytes, host.memory_bytes - host.usable_bytes


def _if_offered(query: Callable[..., Any], *arguments: Any) -> Any:
    """None where this card or driver has no answer. A lost GPU still raises."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in (
            pynvml.NVML_ERROR_NOT_SUPPORTED,
            pynvml.NVML_ERROR_NOT_FOUND,
            pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
            pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
        ):
            return None
        raise


def _answers_to(gpu: Gpu, name: str) -> bool:
    if name.isdecimal():
        return gpu.index == int(name)
    if name.startswith("MIG-GPU-") and gpu.instance_ids:
        return name == "MIG-{}/{}/{}".format(gpu.parent_uuid, *gpu.instance_ids)
    # A UUID may be cut short as long as it stays unique.
    uuids = (gpu.uuid, gpu.parent_uuid or "")
    return len(name) > len("GPU-") and any(uuid.startswith(name) for uuid in uuids)
