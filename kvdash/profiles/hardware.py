"""A hardware profile from what a person typed, in a form, the API or a row of a list."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import CARDS, COUNTED_NAME, Card, describe_gpu, find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, MIB, TIB, format_bytes, parse_bytes, parse_count, parse_number

MAX_OWNED = 1_000_000
# The box says 24 GB of a card that reports 22.5 GiB: error correction and the driver take up to this share.
_BOX_EXCESS = 0.08
_CURRENCY = re.compile(r"[$€£¥]|usd|eur|gbp|(/|per )\s*h(ou)?r?\b", re.IGNORECASE)
_CARDS_BY_NAME = {card.device.name: card for card in CARDS}


@dataclass(frozen=True)
class HardwareFields:
    name: str
    gpu: str
    total_bytes: int
    memory_bytes: int
    capability: str
    bandwidth_gb_s: float | None
    tflops: float | None
    price_per_hour: float | None
    owned: int | None


def as_device(card: Any) -> Device:
    """From `HardwareFields`, or a stored profile, which has the same fields."""
    major, _, minor = card.capability.partition(".")
    capability = (int(major), int(minor)) if major else None
    return Device(card.name, card.memory_bytes, "cuda", capability, card.bandwidth_gb_s, card.tflops)


def read_hardware(typed: Mapping[str, object]) -> HardwareFields:
    """What is left out comes from the catalogue's card: the one that `gpu` names, or else `name`."""
    text = {key: str(value).strip() for key, value in typed.items() if value is not None and str(value).strip()}
    total_bytes = _total_bytes(text["memory"]) if "memory" in text else None
    card = _card(text, total_bytes)
    name = text.get("name") or (card.device.name if card else text["gpu"])
    if name.lower() == "cpu":
        raise InputError("The name cpu stands for a host's processor. Choose another.", field="name")
    total_bytes, device = _sized(card, name, total_bytes)
    if card and device.name == card.device.name and "gpu" not in text:
        # `NVIDIA L4` under a heading `name` is the card L4, not a second profile beside it.
        name = card.device.name
    return HardwareFields(
        name=name,
        gpu=card.device.name if card else "",
        total_bytes=total_bytes,
        memory_bytes=device.memory_bytes,
        capability=_capability(text.get("capability") or ".".join(map(str, device.capability or ()))),
        bandwidth_gb_s=_rate(text, "bandwidth_gb_s", "GB/s", least=10) or device.bandwidth_gb_s,
        tflops=_rate(text, "tflops", "TFLOPS", least=0.1) or device.tflops,
        price_per_hour=_price(text["price_per_hour"]) if "price_per_hour" in text else None,
        owned=_owned(text["owned"]) if "owned" in text else None,
    )


def _card(text: Mapping[str, str], total_bytes: int | None) -> Card | None:
    """A size settles a name that several cards share, and makes a card that the catalogue lacks the operator's own."""
    field = "gpu" if "gpu" in text else "name"
    if field not in text:
        raise InputError("Name a card of the catalogue, or give your own card's name and memory.", field="gpu")
    if counted := COUNTED_NAME.fullmatch(text[field]):
        raise InputError(f"{text[field]} is {counted[1]} cards. Describe one, and give their count.", field=field)
    names = [f"{text[field]} {round(total_bytes / GIB)}GB", text[field]] if total_bytes else [text[field]]
    for name in names:
        try:
            return _CARDS_BY_NAME[find_gpu(name).name]
        except KeyError:
            raise InputError("A profile is for a GPU; a check takes cpu without one.", field=field) from None
        except InputError as error:
            if not total_bytes:
                cause = str(error).partition("; for another card")[0].removesuffix(", or cpu").rstrip(".")
                raise InputError(f"{cause}. For a card of your own, give its memory.", field=field) from error
    return None


def _sized(card: Card | None, name: str, total_bytes: int | None) -> tuple[int, Device]:
    if card is None:
        assert total_bytes
        return total_bytes, describe_gpu(name, total_bytes)
    known_bytes = card.nvml_total_mib * MIB
    if not total_bytes or (total_bytes % GIB == 0 and 0 <= 1 - known_bytes / total_bytes <= _BOX_EXCESS):
        return known_bytes, card.device
    return total_bytes, describe_gpu(card.nvml_name, total_bytes)


def _total_bytes(text: str) -> int:
    # On a card, "24G" and "24g" both mean 24 GB.
    total_bytes = parse_bytes(text.upper(), field="memory", unit=GIB)
    if not GIB <= total_bytes <= 4 * TIB:
        size = format_bytes(total_bytes)
        raise InputError(f"memory {text} is {size}, which no card has. Write it as 24 GB or 24576 MiB.", field="memory")
    return total_bytes


def _capability(text: str) -> str:
    if not text:
        return ""
    match = re.fullmatch(r"(\d\d?)(?:[.,](\d)0?)?|sm_?(\d\d?)(\d)", text.lower(), re.ASCII)
    if not match:
        raise InputError(f"capability must be a compute capability such as 8.6, not {text!r:.40}.", field="capability")
    return f"{match[1] or match[3]}.{match[2] or match[4] or 0}"


def _rate(text: Mapping[str, str], field: str, unit: str, least: float) -> float | None:
    if field not in text:
        return None
    rate = parse_number(text[field].upper().removesuffix(unit.upper()), field=field)
    if not least <= rate <= 1e6:
        raise InputError(f"{field} must be from {least:g} to 1,000,000 {unit}, not {rate:g}.", field=field)
    return rate


def _price(text: str) -> float:
    digits = _CURRENCY.sub("", text).strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", digits):
        readings = f"{digits.replace(',', '.')} or {digits.replace(',', '')}"
        raise InputError(f"The price {text} could be {readings}. Write one of them.", field="price_per_hour")
    return parse_number(digits, field="price_per_hour")


def _owned(text: str) -> int:
    if re.fullmatch(r"\d{1,3}\.000", text):
        raise InputError(f"The count {text} could be {text[:-4]} or {text[:-4]}000. Write one of them.", field="owned")
    if (owned := parse_count(text, field="owned")) > MAX_OWNED:
        raise InputError(f"owned must be at most {MAX_OWNED:,}, not {owned:,}.", field="owned")
    return owned
