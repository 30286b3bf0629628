"""A stand-in for the NVIDIA driver, put behind pynvml's own functions, errors and constants."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml

MIB = 2**20


@dataclass
class Card:
    uuid: str
    name: str = "NVIDIA H100 80GB HBM3"
    total_mib: int | None = 81559
    capability: tuple = (9, 0)
    reserved_mib: int = 470
    process_mib: dict = field(default_factory=dict)
    utilization: int | None = 0
    slices: list | None = None
    instance: int = 0
    lost: bool = False


def install_driver(monkeypatch, cards):
    """`cards` is None for a machine with no driver."""

    def fail(code):
        raise pynvml.NVMLError(code)

    def reachable(card):
        return fail(pynvml.NVML_ERROR_GPU_IS_LOST) if card.lost else card

    def offered(value):
        return fail(pynvml.NVML_ERROR_NOT_SUPPORTED) if value is None else value

    def memory(card, version=None):
        used_mib = sum(card.process_mib.values()) + (0 if version else card.reserved_mib)
        return SimpleNamespace(total=offered(card.total_mib) * MIB, used=used_mib * MIB)

    def slice_at(card, slot):
        return card.slices[slot] if slot < len(card.slices) else fail(pynvml.NVML_ERROR_NOT_FOUND)

    functions = {
        "nvmlInit": lambda: fail(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND) if cards is None else None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": lambda index: reachable(cards[index]),
        "nvmlDeviceGetName": lambda card: card.name,
        "nvmlDeviceGetUUID": lambda card: card.uuid,
        "nvmlDeviceGetCudaComputeCapability": lambda card: card.capability,
        "nvmlDeviceGetMemoryInfo": memory,
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [
            SimpleNamespace(pid=pid, usedGpuMemory=mib * MIB) for pid, mib in card.process_mib.items()
        ],
        "nvmlDeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=offered(card.utilization)),
        "nvmlDeviceGetMigMode": lambda card: [int(bool(offered(card.slices)))] * 2,
        "nvmlDeviceGetMaxMigDeviceCount": lambda card: 7,
        "nvmlDeviceGetMigDeviceHandleByIndex": slice_at,
        "nvmlDeviceGetGpuInstanceId": lambda card: card.instance,
        "nvmlDeviceGetComputeInstanceId": lambda card: 0,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)
