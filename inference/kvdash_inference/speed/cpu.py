"""This machine's CPU, taken to be like the one that was measured, core for core."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from kvdash_inference.hardware.device import Device

# Of an AMD EPYC (Zen 5). A socket's memory serves only so many cores at their full rate.
_CORE_GB_S, _SOCKET_GB_S = 25, 120
_CORE_TFLOPS_IN_BFLOAT16, _CORE_TFLOPS_IN_FLOAT32 = 0.435, 0.11


def with_cpu_rates(device: Device, ranks: int) -> Device:
    """Those of one rank, since ranks share the cores and the memory. A profile's own rates win."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    core_tflops = _CORE_TFLOPS_IN_BFLOAT16 if _multiplies_bfloat16() else _CORE_TFLOPS_IN_FLOAT32
    bandwidth_gb_s = device.bandwidth_gb_s or min(cores * _CORE_GB_S, _SOCKET_GB_S)
    return replace(device, bandwidth_gb_s=bandwidth_gb_s / ranks, tflops=(device.tflops or cores * core_tflops) / ranks)


@cache
def _multiplies_bfloat16() -> bool:
    described = Path("/proc/cpuinfo")
    return described.exists() and "avx512_bf16" in described.read_text()
