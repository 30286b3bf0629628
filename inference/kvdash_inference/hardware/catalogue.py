"""Finds a card by the name that a person, or `nvidia-smi`, gives it."""

import re
from dataclasses import replace
from functools import lru_cache

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cards import CARDS, Card, estimate_cuda_bytes
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.hardware.device import Capability, Device
from kvdash_inference.hardware.units import MIB

__all__ = ["CARDS", "GPUS", "Card", "describe_gpu", "find_gpu"]

GPUS = tuple(card.device for card in CARDS)

_NOISE = re.compile(r"nvidia|geforce|tesla|generation")
_SIZE = re.compile(r"(?<![a-z0-9])(\d+) ?g(?:i?b)?\b")
_WORD = re.compile(r"rtx|sxm(?=\d|\b)|\d+(?=ti|ada)|[a-z0-9]+")
_LONGEST_NAME = 100
# A bare "H100" is the SXM part in every price list.
_ALIASES = {"h100": "H100-80GB"}
# What people call a card, beyond the words of its own two names.
_OTHER_WORDS = {
    "H100-80GB": "sxm5",
    "H200": "sxm5 141gb",
    "B200": "sxm6 180gb 192gb",
    "GH200": "96gb",
    "H100-NVL": "94gb",
}
COUNTED_NAME = re.compile(r"\s*(\d+) ?[x×] ?(\S.*)", re.IGNORECASE)
"""Such as `8x H100`."""

_SOLD_AS_GB = (12, 16, 24, 32, 40, 48, 80, 96)


def find_gpu(name: str) -> Device:
    """The catalogue's card of this name, or this machine's CPU for `cpu`."""
    return cpu_device() if name.strip().lower() == "cpu" else _find_card(name[:_LONGEST_NAME])


def describe_gpu(nvml_name: str, nvml_total_bytes: int, capability: Capability | None = None) -> Device:
    """A card as NVML reports it, plus the catalogue's facts. NVML's size wins: ECC changes it."""
    card = next((card for card in CARDS if card.nvml_name == nvml_name), None)
    if card is None:
        return Device(nvml_name, estimate_cuda_bytes(nvml_total_bytes), capability=capability)
    known = card.device
    scale = nvml_total_bytes // MIB / card.nvml_total_mib
    name = known.name if abs(scale - 1) < 0.1 else nvml_name
    memory_bytes = int(known.memory_bytes * scale)
    capability = capability or known.capability
    return replace(known, name=name, memory_bytes=memory_bytes, capability=capability)


@lru_cache(maxsize=256)
def _find_card(name: str) -> Device:
    asked = _words(name)
    spelling = "".join(asked)
    for card in CARDS:
        spellings = ("".join(_words(card.device.name)), "".join(_words(card.nvml_name)))
        if spelling in spellings or _ALIASES.get(spelling) == card.device.name:
            return card.device
    matches = [card.device for card in CARDS if _could_mean(set(asked), _known_words(card))]
    if len(matches) == 1:
        return matches[0]
    if matches:
        message = f"The GPU name {name!r} could mean {_listed(matches)}. Name one of them."
        raise InputError(message, field="gpu")
    if counted := COUNTED_NAME.fullmatch(name):
        raise InputError(
            f"Name one card, {counted[2]!r}, and give {counted[1]} as the count (--gpus, or hardware.count).",
            field="gpu",
        )
    words = set(asked) - {"rtx"}
    near = [device for device in GPUS if words.intersection(_words(device.name)[:2])]
    raise InputError(
        f"No GPU named {name!r} is in the catalogue. Name {_listed(near or list(GPUS))}, or cpu; "
        "for another card, take a similar one and give its size as memory_gib.",
        field="gpu",
    )


def _could_mean(asked: set[str], known: set[str]) -> bool:
    """Words may be left out, but for "Ti": without it the name is another card's."""
    return bool(asked) and known & {"ti"} <= asked <= known


def _words(name: str) -> list[str]:
    text = _SIZE.sub(r"\1gb", _NOISE.sub(" ", name.lower().replace("_", " ")))
    return _WORD.findall(text)


def _known_words(card: Card) -> set[str]:
    size_gib = card.nvml_total_mib / 1024
    sizes = [f"{size}gb" for size in _SOLD_AS_GB if 0.92 * size <= size_gib <= size]
    names = [card.device.name, card.nvml_name, _OTHER_WORDS.get(card.device.name, "")]
    return set(_words(" ".join(names + sizes)))


def _listed(devices: list[Device]) -> str:
    return ", ".join(device.name for device in devices)
