"""This machine's CPU as a device."""

import sys
from pathlib import Path

from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import KIB


def cpu_device() -> Device:
    total_bytes, available_bytes = _memory_bytes()
    return Device("cpu", total_bytes, kind="cpu", free_bytes=available_bytes)


def _memory_bytes() -> tuple[int, int]:
    """The total and what is available. On Linux, the engine must start without psutil."""
    if sys.platform == "linux":
        kib = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
        return int(kib["MemTotal:"]) * KIB, int(kib["MemAvailable:"]) * KIB
    import psutil

    memory = psutil.virtual_memory()
    return memory.total, memory.available
