"""What it costs ranks to exchange a step's activations."""

from math import log2
from typing import NamedTuple

from kvdash_inference.hardware.device import HOST_LINK_GB_S, Device
from kvdash_inference.speed.efficiency import Efficiency

# One 400 Gb/s adapter for each card, as clusters for serving are built.
_NETWORK_GB_S = 50
# How much longer than over NVLink a small message takes.
_PCIE_DELAY, _NETWORK_DELAY = 2, 4
# Cards on PCIe mostly reach each other through the host's memory, and so cross the bus twice.
_PCIE_SHARE = 0.5
_XGMI_PEERS = 7


class Exchange(NamedTuple):
    """Exchanges of one kind in a step."""

    fixed_s: float = 0
    token_s: float = 0


def all_reduce(device: Device, efficiency: Efficiency, ranks: int, count: float, token_bytes: float) -> Exchange:
    """`count` of them. An all-gather and a reduce-scatter together move as much as one."""
    if ranks == 1:
        return Exchange()
    delay_s, bytes_per_s = _link(device, efficiency, ranks)
    sent_bytes = 2 * (ranks - 1) / ranks * token_bytes
    if device.link == "nvlink" and ranks <= device.linked_devices and (device.capability or (0, 0)) >= (9, 0):
        # Since Hopper the switch does the adding, so each rank sends its part once.
        sent_bytes = min(sent_bytes, (1 + 1 / ranks) * token_bytes)
    return Exchange(count * delay_s * (1 + log2(ranks)) / 2, count * sent_bytes / bytes_per_s)


def hand_over(device: Device, efficiency: Efficiency, ranks: int, count: int, token_bytes: float) -> Exchange:
    """From each pipeline stage to the next, in a server of so many ranks."""
    delay_s, bytes_per_s = _link(device, efficiency, ranks)
    return Exchange(count * delay_s, count * token_bytes / bytes_per_s)


def host_bytes_per_s(device: Device) -> float:
    """From pinned memory, which reaches four fifths of the bus's nominal rate."""
    return 1e9 * (0.8 * device.host_link_gb_s if device.host_link_gb_s else HOST_LINK_GB_S)


def _link(device: Device, efficiency: Efficiency, ranks: int) -> tuple[float, float]:
    """The delay and the rate of the slowest link among so many neighbouring cards."""
    own_gb_s = device.link_gb_s if device.link in ("nvlink", "xgmi") else None
    bus_gb_s = _PCIE_SHARE * (device.host_link_gb_s or HOST_LINK_GB_S)
    if own_gb_s and ranks <= device.linked_devices:
        delay = 1
        rate_gb_s = own_gb_s * max(1, ranks - 1) / _XGMI_PEERS if device.link == "xgmi" else own_gb_s
    elif ranks <= device.node_devices:
        delay, rate_gb_s = _PCIE_DELAY, bus_gb_s
    else:
        # A machine whose cards are all linked sends through all of their adapters at once.
        inside_gb_s = own_gb_s if own_gb_s and device.linked_devices >= device.node_devices else bus_gb_s
        delay, rate_gb_s = _NETWORK_DELAY, min(inside_gb_s, _NETWORK_GB_S * device.node_devices)
    return efficiency.collective_s * delay, 1e9 * rate_gb_s * efficiency.link_bandwidth
