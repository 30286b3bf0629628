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
from kvdash_inference.hardware.nvml import Gpu, GpuInventory, discover


def build_report(
    known: Sequence[HostDevice],
    engine_pids: Iterable[int],
    folders: Iterable[str],
    *,
    offers_cpu: bool,
    neighbours: Sequence[HostDevice] = (),
) -> HostReport:
    """`known` is the last report, and `neighbours` are those of the machine's other workers."""
    own = _memory_by_pid(engine_pids)
    inventory = discover()
    gpus = [_gpu(gpu, own) for gpu in inventory.visible(os.environ.get("CUDA_VISIBLE_DEVICES"))]
    lost = _lost_gpus(known, inventory)
    problem = ""
    if lost:
        problem = f"It has lost {', '.join(each.label for each in lost)}. {inventory.problem or ''}"
    elif not gpus and (inventory.lost or not offers_cpu):
        cause = inventory.problem or "No GPU is visible."
        problem = cause if offers_cpu else f"{cause} `kvdash worker --cpu` offers the CPU instead."
    devices = [*gpus, *lost, _host_memory(sum(own.values()))]
    return HostReport(
        [_less_neighbours_engines(each, neighbours) for each in devices],
        problem.strip(),
        {folder: has_weights(folder) for folder in folders},
    )


def has_weights(folder: str) -> bool:
    """Each host decides by its own KVDASH_MODEL_FOLDERS."""
    with suppress(InputError, OSError):
        return (path := allowed_path(folder)) is not None and any(path.glob("*.safetensors"))
    return False


def _gpu(gpu: Gpu, own_pids: Collection[int]) -> HostDevice:
    others_bytes = gpu.held_by_others(own_pids)
    return HostDevice(
        gpu.uuid,
        replace(gpu.device, free_bytes=None),
        others_bytes,
        gpu.index,
        gpu.utilization_percent,
        engines_bytes=gpu.used_bytes - others_bytes,
    )


def _lost_gpus(known: Sequence[HostDevice], inventory: GpuInventory) -> list[HostDevice]:
    """A GPU that the driver can no longer reach stays in the list."""
    found = {gpu.uuid for gpu in inventory.gpus}
    if found and not inventory.problem:
        return []  # With other GPUs in its place, a card was swapped or sliced anew.
    missing = [each for each in known if each.id not in found and not each.device.is_cpu]
    return [replace(each, lost=True, utilization_percent=None) for each in missing]


def _host_memory(engines_bytes: int) -> HostDevice:
    cpu = cpu_device()
    return HostDevice(
        CPU,
        replace(cpu, free_bytes=None),
        others_bytes=max(0, cpu.memory_bytes - cpu.usable_bytes - engines_bytes),
        utilization_percent=psutil.cpu_percent(),
        engines_bytes=engines_bytes,
    )


def _less_neighbours_engines(device: HostDevice, neighbours: Sequence[HostDevice]) -> HostDevice:
    """Their claims count already."""
    theirs = sum(each.engines_bytes for each in neighbours if each.id == device.id)
    return replace(device, others_bytes=max(0, device.others_bytes - theirs))


def _memory_by_pid(engine_pids: Iterable[int]) -> dict[int, int]:
    """For the engines and their ranks.

    Mapped files are left out, since the system counts those as available.
    """
    held = {}
    for pid in engine_pids:
        with suppress(psutil.Error):
            engine = psutil.Process(pid)
            for process in (engine, *engine.children(recursive=True)):
                memory = process.memory_info()
                held[process.pid] = memory.rss - getattr(memory, "shared", 0)
    return held
