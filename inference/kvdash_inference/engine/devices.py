"""A rank's own device. Only ranks call this, so a front end over several never touches CUDA."""

import os
from dataclasses import replace

import torch

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.nvml import discover


def open_device(kind: str, rank: int) -> tuple[torch.device, Device]:
    """The device to compute on, and its description as it was before this process took anything."""
    if kind == "cpu":
        return torch.device("cpu"), cpu_device()
    # Asked first, so that the CUDA context counts as ours and not as another process's.
    known = {gpu.uuid.partition("-")[2]: gpu.device for gpu in discover().gpus}
    if rank >= (count := torch.cuda.device_count()):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        raise InputError(
            f"Rank {rank} has no GPU: CUDA sees {count}, with CUDA_VISIBLE_DEVICES "
            f"{'unset' if visible is None else repr(visible)}. "
            "Show it more, lower the parallel sizes, or use the CPU.",
            field="devices",
        )
    torch.cuda.set_device(rank)
    card = torch.cuda.get_device_properties(rank)
    seen = known.get(str(card.uuid))
    seen = seen or Device(card.name, card.total_memory, free_bytes=torch.cuda.mem_get_info()[0])
    # NVML's reading knows what others hold, but CUDA's total only as the catalogue has it.
    free_bytes = max(0, card.total_memory - (seen.memory_bytes - seen.usable_bytes))
    seen = replace(seen, memory_bytes=card.total_memory, free_bytes=free_bytes)
    return torch.device("cuda", rank), replace(seen, capability=(card.major, card.minor))
