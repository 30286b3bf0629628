"""The cards that kvdash knows.

Totals are as `nvidia-smi` and CUDA print them on Linux, collected from public outputs (chiefly the
repositories SpareCores/sc-inspector-data and thamada/gls). Bandwidth and dense 16-bit TFLOPS are
NVIDIA's nominal peaks.
"""

from dataclasses import dataclass

from kvdash_inference.hardware.device import Capability, Device
from kvdash_inference.hardware.units import GIB, MIB

# The median, over the cards below, of CUDA's total over NVML's: the driver keeps the rest.
_CUDA_SHARE = 0.987


@dataclass(frozen=True)
class Card:
    device: Device
    nvml_name: str
    nvml_total_mib: int


def estimate_cuda_bytes(nvml_total_bytes: int) -> int:
    """The total that CUDA would report for a card of which only NVML's total is known."""
    return int(nvml_total_bytes * _CUDA_SHARE)


def _card(
    name: str,
    nvml_name: str,
    nvml_total_mib: int,
    cuda_total_gib: float | None,
    capability: Capability,
    bandwidth_gb_s: float,
    tflops: float | None,
) -> Card:
    estimated_bytes = estimate_cuda_bytes(nvml_total_mib * MIB)
    memory_bytes = int(cuda_total_gib * GIB) if cuda_total_gib else estimated_bytes
    device = Device(name, memory_bytes, "cuda", capability, bandwidth_gb_s, tflops)
    return Card(device, nvml_name, nvml_total_mib)


CARDS = (
    _card("T4", "Tesla T4", 15360, 14.56, (7, 5), 320, 65),
    _card("V100-16GB", "Tesla V100-SXM2-16GB", 16384, 15.77, (7, 0), 900, 125),
    _card("V100-32GB", "Tesla V100-SXM2-32GB", 32768, 31.73, (7, 0), 900, 125),
    _card("A10", "NVIDIA A10", 23028, 21.98, (8, 6), 600, 125),
    _card("A10G", "NVIDIA A10G", 23028, 22.06, (8, 6), 600, 70),
    _card("A30", "NVIDIA A30", 24576, 23.60, (8, 0), 933, 165),
    _card("A40", "NVIDIA A40", 46068, 44.34, (8, 6), 696, 149.7),
    _card("A100-40GB", "NVIDIA A100-SXM4-40GB", 40960, 39.49, (8, 0), 1555, 312),
    _card("A100-80GB", "NVIDIA A100-SXM4-80GB", 81920, 79.26, (8, 0), 2040, 312),
    _card("A100-80GB-PCIe", "NVIDIA A100 80GB PCIe", 81920, 79.25, (8, 0), 1940, 312),
    _card("L4", "NVIDIA L4", 23034, 21.95, (8, 9), 300, 121),
    _card("L40", "NVIDIA L40", 46068, 44.4, (8, 9), 864, 181),
    _card("L40S", "NVIDIA L40S", 46068, 44.42, (8, 9), 864, 362),
    _card("RTX-A6000", "NVIDIA RTX A6000", 49140, 47.54, (8, 6), 768, 154.8),
    _card("RTX-6000-Ada", "NVIDIA RTX 6000 Ada Generation", 49140, 47.50, (8, 9), 960, 364.2),
    _card("RTX-PRO-6000", "NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887, 94.97, (12, 0), 1597, None),
    _card("H100-80GB", "NVIDIA H100 80GB HBM3", 81559, 79.19, (9, 0), 3350, 989),
    _card("H100-PCIe", "NVIDIA H100 PCIe", 81559, 79.11, (9, 0), 2000, 756),
    _card("H100-NVL", "NVIDIA H100 NVL", 95830, 93.00, (9, 0), 3940, 835.5),
    _card("H20", "NVIDIA H20", 97871, 95.00, (9, 0), 4000, 148),
    _card("H200", "NVIDIA H200", 143771, 139.72, (9, 0), 4800, 989),
    _card("GH200", "NVIDIA GH200 480GB", 97871, 94.50, (9, 0), 4000, 989),
    _card("B200", "NVIDIA B200", 183359, 178.35, (10, 0), 8000, 2250),
    _card("RTX-3060-12GB", "NVIDIA GeForce RTX 3060", 12288, 11.65, (8, 6), 360, 25.5),
    _card("RTX-3090", "NVIDIA GeForce RTX 3090", 24576, 23.58, (8, 6), 936, 71),
    _card("RTX-4060-Ti-16GB", "NVIDIA GeForce RTX 4060 Ti", 16380, 15.70, (8, 9), 288, 44.1),
    _card("RTX-4070", "NVIDIA GeForce RTX 4070", 12282, 11.71, (8, 9), 504, 58.3),
    _card("RTX-4080", "NVIDIA GeForce RTX 4080", 16376, 15.67, (8, 9), 717, 97.5),
    _card("RTX-4090", "NVIDIA GeForce RTX 4090", 24564, 23.64, (8, 9), 1010, 165.2),
    _card("RTX-5080", "NVIDIA GeForce RTX 5080", 16303, None, (12, 0), 960, 112.6),
    _card("RTX-5090", "NVIDIA GeForce RTX 5090", 32607, 31.37, (12, 0), 1790, 209.5),
)
