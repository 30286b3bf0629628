"""The cards that kvdash knows: the rows of `cards.csv`, and the MIG slices of some of them.

`docs/cards.md` says where each column comes from.
"""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, MIB

# The median, over NVIDIA's cards, of CUDA's total over NVML's: the driver keeps the rest.
_CUDA_SHARE = 0.987
# What an idle DGX Spark's operating system held of the memory that it shares with the card.
_OPERATING_SYSTEM_BYTES = int(9.1 * GIB)
_RATES = ("bandwidth_gb_s", "tflops", "fp8_tflops", "fp4_tflops", "int8_tops")

# In MiB, as `nvidia-smi mig -lgip` lists them. They move a little with the driver.
_MIG_PROFILES = {
    "A100-40GB": {"1g.5gb": 4864, "2g.10gb": 9856, "3g.20gb": 19968, "4g.20gb": 19968, "7g.40gb": 40192},
    "A100-80GB": {"1g.10gb": 9728, "2g.20gb": 19968, "3g.40gb": 40192, "4g.40gb": 40192, "7g.80gb": 80896},
    "H100-80GB": {
        "1g.10gb": 9984,
        "1g.20gb": 20096,
        "2g.20gb": 20096,
        "3g.40gb": 40448,
        "4g.40gb": 40448,
        "7g.80gb": 81152,
    },
}
_MIG_COMPUTE_SLICES, _MIG_MEMORY_SLICES = 7, 8


@dataclass(frozen=True)
class Card:
    device: Device
    driver_name: str
    driver_total_mib: int
    """Both as `nvidia-smi` or `rocm-smi` prints them."""
    is_common: bool = False
    """Searches and remedies propose it unasked. The others wait for a price or a count."""


def estimate_cuda_bytes(nvml_total_bytes: int) -> int:
    """The total that CUDA would report for a card of which only NVML's total is known."""
    return int(nvml_total_bytes * _CUDA_SHARE)


def with_unified_memory(device: Device) -> Device:
    return replace(device, has_unified_memory=True, free_bytes=max(0, device.memory_bytes - _OPERATING_SYSTEM_BYTES))


def _card(row: Mapping[str, str]) -> Card:
    total_mib = int(row["driver_mib"])
    memory_bytes = estimate_cuda_bytes(total_mib * MIB)
    if row["runtime_gib"]:
        memory_bytes = int(float(row["runtime_gib"]) * GIB)
    columns = (*_RATES, "host_link_gb_s", "link_gb_s")
    facts: dict[str, Any] = {column: float(row[column]) for column in columns if row[column]}
    facts["link"] = row["link"]
    facts["node_devices"] = int(row["node_devices"])
    facts["linked_devices"] = int(row["linked_devices"] or row["node_devices"])
    if row["link"] == "pcie":
        facts["link_gb_s"] = facts["host_link_gb_s"]
    device = Device(row["name"], memory_bytes, **facts).with_capability(row["capability"])
    if not row["host_link_gb_s"]:
        device = with_unified_memory(device)
    return Card(device, row["driver_name"], total_mib, is_common=bool(row["common"]))


def _slice(card: Card, profile: str, total_mib: int) -> Card:
    """`3g.40gb` has three sevenths of the arithmetic, and bandwidth in step with its memory."""
    whole = card.device
    compute_share = int(profile[0]) / _MIG_COMPUTE_SLICES
    memory_share = round(_MIG_MEMORY_SLICES * total_mib / card.driver_total_mib) / _MIG_MEMORY_SLICES
    shares = dict.fromkeys(_RATES, compute_share) | {"bandwidth_gb_s": memory_share}
    rates: dict[str, Any] = {
        name: round(rate * share, 1) for name, share in shares.items() if (rate := getattr(whole, name))
    }
    alone = replace(whole, link=None, link_gb_s=None, linked_devices=1, node_devices=1, is_slice=True)
    device = replace(alone, name=f"{whole.name}-MIG-{profile}", memory_bytes=total_mib * MIB, **rates)
    return Card(device, f"{card.driver_name} MIG {profile}", total_mib)


_ROWS = Path(__file__).with_suffix(".csv").read_text().splitlines()
WHOLE_CARDS = tuple(map(_card, csv.DictReader(_ROWS)))
SLICES = tuple(
    _slice(card, profile, total_mib)
    for card in WHOLE_CARDS
    for profile, total_mib in _MIG_PROFILES.get(card.device.name, {}).items()
)
CARDS = WHOLE_CARDS + SLICES
