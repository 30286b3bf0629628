"""This machine's CPU as a device."""

from kvdash_inference.hardware.device import Device


def cpu_device() -> Device:
    import psutil  # only checks for the CPU pay for this import

    memory = psutil.virtual_memory()
    return Device("cpu", memory.total, kind="cpu", free_bytes=memory.available)
