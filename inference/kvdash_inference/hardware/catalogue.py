"""From a card's name to a device. A card that the catalogue lacks is known by its memory."""

import re
from dataclasses import replace
from functools import lru_cache

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cards import CARDS, SLICES, Card, estimate_cuda_bytes, with_unified_memory
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.hardware.device import Capability, Device
from kvdash_inference.hardware.names import (
    cards_named,
    cards_of_same_model,
    names_amd_card,
    names_other_maker,
    names_slice,
    names_unified_memory,
)
from kvdash_inference.hardware.units import GIB, MIB, TIB, parse_bytes

GPUS = tuple(card.device for card in CARDS)
COMMON_GPUS = tuple(card.device for card in CARDS if card.is_common)

COUNTED_NAME = re.compile(r"\s*(\d+) ?[x×] ?(\S.*)", re.IGNORECASE)
"""Such as `8x H100`."""
# Such as `RTX 4060 8GB`, `NVIDIA A2, 15,356 MiB` or `48 GB`. The `gb` of a MIG profile is no size.
_SIZED_NAME = re.compile(r"(?:(.*?)[\s,(_-]+)??((?:\d{1,3},)?\d+(?:\.\d+)? ?(?:gi?b?|mi?b))\)?", re.IGNORECASE)
_LONGEST_NAME = 100
_SAME_CARD_WITHIN = 0.1


def find_gpu(name: str) -> Device:
    """The catalogue's card, one whose name ends in its memory, or this machine's CPU for `cpu`."""
    name = name[:_LONGEST_NAME].strip()
    return cpu_device() if name.lower() == "cpu" else _find_gpu(name)


@lru_cache(maxsize=1024)
def find_card(name: str) -> Card | None:
    """None where the catalogue has no such card, or several."""
    matches = cards_named(name[:_LONGEST_NAME])
    return matches[0] if len(matches) == 1 else None


@lru_cache(maxsize=1024)
def driver_total_mib(device: Device) -> float:
    """What `nvidia-smi` shows, which is more than CUDA reports."""
    if card := find_card(device.name):
        return device.memory_bytes * card.driver_total_mib / card.device.memory_bytes
    return device.memory_bytes * GIB / estimate_cuda_bytes(GIB) / MIB


def describe_gpu(driver_name: str, total_bytes: int, capability: Capability | None = None) -> Device:
    """A card as its driver reports it, plus the catalogue's facts. Its size wins: ECC changes it."""
    if named := find_card(driver_name):
        card = nearest_in_size(named, total_bytes)
        scale = total_bytes // MIB / card.driver_total_mib
        name = card.device.name if abs(scale - 1) < _SAME_CARD_WITHIN else driver_name
        device = replace(card.device, name=name, memory_bytes=int(card.device.memory_bytes * scale))
    else:
        device = _other_card(driver_name, total_bytes)
    return replace(device, capability=capability or device.capability)


def nearest_in_size(card: Card, total_bytes: int) -> Card:
    """The driver gives some cards of different sizes one name."""
    alike = (other for other in CARDS if other.driver_name == card.driver_name)
    return min(alike, key=lambda other: abs(other.driver_total_mib * MIB - total_bytes))


def why_not_found(name: str) -> str:
    """For a name that `find_card` does not find."""
    if matches := cards_named(name):
        return f"The GPU name {name!r} could mean {_listed(matches)}. Name one of them."
    if counted := COUNTED_NAME.fullmatch(name):
        return f"Name one card, {counted[2]!r}, and give {counted[1]} as the count (--gpus, or hardware.count)."
    near = cards_of_same_model(name) or _of_its_kind(name)
    return f"No GPU named {name!r} is in the catalogue, which has among others {_listed(near)}."


def split_size(name: str) -> tuple[str, int] | None:
    """The rest of a name that ends in a card's memory, and that memory."""
    if not (sized := _SIZED_NAME.fullmatch(name[:_LONGEST_NAME])):
        return None
    total_bytes = parse_bytes(sized[2].upper(), field="gpu", unit=GIB)
    if not GIB <= total_bytes <= 4 * TIB:
        message = f"No card has {sized[2]} of memory. Write its size as 24GB or 24576 MiB."
        raise InputError(message, field="gpu")
    return sized[1] or "", total_bytes


@lru_cache(maxsize=256)
def _find_gpu(name: str) -> Device:
    if card := find_card(name):
        return card.device
    if cards_named(name) or COUNTED_NAME.fullmatch(name):
        raise InputError(why_not_found(name), field="gpu")
    if names_other_maker(name):
        message = f"kvdash sizes engines on NVIDIA's and AMD's cards only, and {name!r} is neither."
        raise InputError(message, field="gpu")
    if not (sized := split_size(name)):
        way_out = "For another card, end the name with its memory, as in 'RTX 4060 8GB'."
        raise InputError(f"{why_not_found(name)} {way_out}", field="gpu")
    return replace(describe_gpu(*sized), name=name)


def _other_card(name: str, total_bytes: int) -> Device:
    """It has the architecture of the catalogue's cards of its model, if there are any."""
    device = Device(name, estimate_cuda_bytes(total_bytes), is_slice=names_slice(name))
    if names_unified_memory(name):
        device = with_unified_memory(device)
    if same_model := cards_of_same_model(name):
        return device.with_capability(same_model[0].device.capability_name)
    return replace(device, kind="rocm") if names_amd_card(name) else device


def _of_its_kind(name: str) -> list[Card]:
    if names_slice(name):
        return list(SLICES)
    return [card for card in CARDS if card.is_common and (card.device.is_rocm or not names_amd_card(name))]


def _listed(cards: list[Card]) -> str:
    return ", ".join(card.device.name for card in cards)
