"""The order in which CUDA numbers this machine's cards.

NVML and `nvidia-smi` go by PCI address. Unless `CUDA_DEVICE_ORDER` says so too, CUDA puts the card
that it thinks fastest first, by a rule that it does not publish. So it has to be asked, and in a
process of its own, because CUDA reads its variables once and does not survive a fork.
"""

import ctypes
import os
import subprocess
import sys
from functools import cache
from uuid import UUID

_TIMEOUT_S = 30


@cache
def cuda_order() -> tuple[str, ...]:
    """The UUIDs of all the cards, without `GPU-`. Empty if CUDA does not answer."""
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-m", __name__]
    try:
        asked = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_TIMEOUT_S, check=True)
    except subprocess.SubprocessError:
        return ()
    return tuple(asked.stdout.split())


def _print_uuids() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(1)
    for ordinal in range(count.value):
        if driver.cuDeviceGet(ctypes.byref(device), ordinal) or driver.cuDeviceGetUuid(uuid, device):
            sys.exit(1)
        sys.stdout.write(f"{UUID(bytes=uuid.raw)}\n")


if __name__ == "__main__":
    _print_uuids()
