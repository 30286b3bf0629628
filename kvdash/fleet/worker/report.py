"""What a host has, as its worker sees it."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import psutil

from kvdash.fleet.devices import CPU, HostDevice
from kvdash.fleet.services.hosts import HostReport
from kvdash.profiles.folders import allowed_path
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.hardware.nvml import discover


def build_report(
    known: Sequence[HostDevice], engine_pids: Iterable[int], folders: Iterable[str], *, offers_cpu: bool
) -> HostReport:
    """`known` is the last report. A GPU that the driver can no longer reach stays in the list, as lost."""
    own = _memory_by_pid(engine_pids)
    inventory = discover()
    gpus = [
        HostDevice(
            gpu.uuid, replace(gpu.device, free_bytes=None), gpu.held_by_others(own), gpu.index, gpu.utilization_percent
        )
        for gpu in inventory.visible(os.environ.get("CUDA_VISIBLE_DEVICES"))
    ]
    found = {gpu.uuid for gpu in inventory.gpus}
    # With a sound driver and other GPUs in its place, a card was swapped or sliced anew rather than lost.
    may_be_lost = inventory.problem or not found
    missing = [each for each in known if each.id not in found and not each.device.is_cpu and may_be_lost]
    lost = [replace(each, lost=True, utilization_percent=None) for each in missing]
    problem = ""
    if lost:
        problem = f"It has lost {', '.join(each.label for each in lost)}. {inventory.problem or ''}"
    elif not gpus and (inventory.lost or not offers_cpu):
        cause = inventory.problem or "No GPU is visible."
        problem = cause if offers_cpu else f"{cause} `kvdash worker --cpu` offers the CPU instead."
    folder_report = {folder: has_weights(folder) for folder in folders}
    return HostReport([*gpus, *lost, _host_memory(own.values())], problem.strip(), folder_report)


def has_weights(folder: str) -> bool:
    """Each host decides by its own KVDASH_MODEL_FOLDERS."""
    with suppress(InputError, OSError):
        return (path := allowed_path(folder)) is not None and any(path.glob("*.safetensors"))
    return False


def _host_memory(own_bytes: Collection[int]) -> HostDevice:
    cpu = cpu_device()
    others_bytes = max(0, cpu.memory_bytes - cpu.usable_bytes - sum(own_bytes))
    return HostDevice(CPU, replace(cpu, free_bytes=None), others_bytes, utilization_percent=psutil.cpu_percent())


def _memory_by_pid(engine_pids: Iterable[int]) -> dict[int, int]:
    """For the engines and their ranks. Mapped files are left out, since the system counts those as available."""
    held = {}
    for pid in engine_pids:
        with suppress(psutil.Error):
            engine = psutil.Process(pid)
            for process in (engine, *engine.children(recursive=True)):
                memory = process.memory_info()
                held[process.pid] = memory.rss - getattr(memory, "shared", 0)
    return held
