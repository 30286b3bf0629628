"""The words that go with a check for our own engine."""

from kvdash_inference.capacity.notices import offload_speed
from kvdash_inference.capacity.result import Notice
from kvdash_inference.engines.kvdash.offload import STAGING_BUFFERS, Offload
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import format_bytes


def memory_in_use(device: Device) -> Notice:
    return Notice(
        "device_memory_in_use",
        f"Others hold {format_bytes(device.memory_bytes - device.usable_bytes)} of this device, "
        f"so the engine can take only {format_bytes(device.usable_bytes)}.",
    )


def offload_cost(offload: Offload, device: Device, limit: str) -> Notice:
    if not offload.layers:
        return Notice(
            "weight_offload_unused",
            "cpu_offload_gb is too small to move anything: whole layers move, and that frees "
            f"memory only when they outweigh their {STAGING_BUFFERS} staging buffers.",
        )
    moved = (
        f"Weight offload keeps {len(offload.layers)} layers ({format_bytes(offload.host_bytes)}) "
        f"on the host, which frees {format_bytes(offload.freed_bytes)} on the device after "
        f"{format_bytes(offload.staging_bytes)} of staging buffers. Every step copies them"
    )
    if device.shares_host_memory:
        message = f"{moved}, which on {device.name} only costs time: both are the same memory."
        return Notice("weight_offload_cost", message)
    return Notice("weight_offload_cost", f"{moved}, so {offload_speed(offload.host_bytes)}.{limit}")
