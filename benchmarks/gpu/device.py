"""The device under test, and timing work on it. Run as a module, it describes the machine."""

from collections.abc import Callable
from importlib.metadata import version

import torch
import triton

from benchmarks import report

IS_TOY = triton.knobs.runtime.interpret
DEVICE = torch.device("cpu" if IS_TOY else "cuda")
# The interpreter cannot multiply bfloat16.
DTYPE = torch.float16 if IS_TOY else torch.bfloat16


def synchronize() -> None:
    if not IS_TOY:
        torch.cuda.synchronize()


def median_s(launch: Callable[[], object]) -> float:
    """Until the device has finished, the host's share included."""
    return report.median_s(lambda: (launch(), synchronize()), repeats=1 if IS_TOY else 9)


def show(name: str, value: float, unit: str = "", **target: float) -> None:
    """A toy's figures meet or miss nothing."""
    report.show(name, value, unit, **({} if IS_TOY else target))


if __name__ == "__main__":
    if not IS_TOY and not torch.cuda.is_available():
        raise SystemExit(f"torch {torch.__version__} sees no GPU. To run without one, add --toy.")
    print("Triton's interpreter: no figure means anything" if IS_TOY else torch.cuda.get_device_name())
    print(", ".join(f"{name} {version(name)}" for name in ("torch", "triton", "transformers")))
