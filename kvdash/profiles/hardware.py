"""A hardware profile from what a person typed, in a form, the API or a row of a list."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kvdash.profiles.hardware_values import parse_capability, parse_owned, parse_price, parse_rate, parse_total_bytes
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cards import CARDS, Card
from kvdash_inference.hardware.catalogue import (
    COUNTED_NAME,
    describe_gpu,
    find_card,
    nearest_in_size,
    split_size,
    why_not_found,
)
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import GIB, MIB

# The box says 24 GB of a card that reports 22.5 GiB:
# error correction and the driver take up to this share.
_BOX_EXCESS = 0.08
_FIGURES = ("capability", "bandwidth_gb_s", "tflops", "price_per_hour", "owned")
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
    owned: int


def as_device(card: HardwareFields) -> Device:
    """What a profile does not store, such as the link between cards, is the catalogue's."""
    known = _CARDS_BY_NAME.get(card.gpu)
    device = known.device if known else describe_gpu(card.name, card.total_bytes)
    # ROCm reports a compute capability too, which is not to be read as NVIDIA's.
    if card.capability and (card.capability.startswith("gfx") or not device.is_rocm):
        device = device.with_capability(card.capability)
    figures = {name: getattr(card, name) for name in ("name", "memory_bytes", "bandwidth_gb_s", "tflops")}
    return replace(device, **figures)


@dataclass(frozen=True)
class StatedHardware:
    """What a form or a row says of a profile. None is what it leaves out."""

    name: str
    gpu: str | None
    """The catalogue's card, or empty for a card of one's own."""
    total_bytes: int | None
    capability: str | None
    bandwidth_gb_s: float | None
    tflops: float | None
    price_per_hour: float | None
    owned: int | None

    def over(self, profile: HardwareFields | None = None) -> HardwareFields:
        """What is left out stays as in `profile`. For a new profile or card, the catalogue gives it."""
        if profile is None:
            profile = self._as_catalogued()
        elif self.gpu not in (None, profile.gpu):
            price, owned = profile.price_per_hour, profile.owned
            profile = replace(self._as_catalogued(), name=profile.name, price_per_hour=price, owned=owned)
        figures = {name: value for name in _FIGURES if (value := getattr(self, name)) is not None}
        if self.total_bytes and not (profile.gpu and _is_box_size(self.total_bytes, profile.total_bytes)):
            total_bytes, device = _sized(_CARDS_BY_NAME.get(profile.gpu), self.total_bytes)
            figures |= {"total_bytes": total_bytes, "memory_bytes": device.memory_bytes}
        return replace(profile, **figures)

    def _as_catalogued(self) -> HardwareFields:
        card = _CARDS_BY_NAME.get(self.gpu or "")
        total_bytes, device = _sized(card, None if card else self.total_bytes)
        return HardwareFields(
            name=self.name,
            gpu=self.gpu or "",
            total_bytes=total_bytes,
            memory_bytes=device.memory_bytes,
            capability=device.capability_name,
            bandwidth_gb_s=device.bandwidth_gb_s,
            tflops=device.tflops,
            price_per_hour=None,
            owned=0,
        )


def read_hardware(typed: Mapping[str, object]) -> HardwareFields:
    """A whole profile, completed from the catalogue's card that `gpu` names, or else `name`."""
    return read_stated(typed).over()


def read_stated(typed: Mapping[str, object], profiles: Mapping[str, HardwareFields] | None = None) -> StatedHardware:
    """Either `name` or `gpu` may name one of `profiles`, which are given by their `name_key`."""
    text = {key: str(value).strip() for key, value in typed.items() if value is not None and str(value).strip()}
    total_bytes = parse_total_bytes(text["memory"]) if "memory" in text else _size_in_name(text)
    name, gpu = _name_and_card(text, total_bytes, profiles or {})
    if name.lower() == "cpu":
        message = "The name cpu stands for a host's processor. Choose another."
        raise InputError(message, field="name")
    return StatedHardware(
        name=name,
        gpu=gpu,
        total_bytes=total_bytes,
        capability=parse_capability(text["capability"]) if "capability" in text else None,
        bandwidth_gb_s=parse_rate(text, "bandwidth_gb_s", "GB/s", least=10),
        tflops=parse_rate(text, "tflops", "TFLOPS", least=0.1),
        price_per_hour=parse_price(text["price_per_hour"]) if "price_per_hour" in text else None,
        owned=parse_owned(text["owned"]) if "owned" in text else None,
    )


def _size_in_name(text: Mapping[str, str]) -> int | None:
    """Of a card that the catalogue lacks, such as `RTX 4060 8GB`."""
    sized = "gpu" in text and not find_card(text["gpu"]) and split_size(text["gpu"])
    return sized[1] if sized else None


def name_key(name: str) -> str:
    return " ".join(name.lower().split())


def _name_and_card(
    text: Mapping[str, str], total_bytes: int | None, profiles: Mapping[str, HardwareFields]
) -> tuple[str, str | None]:
    if not (label := text.get("name") or text.get("gpu")):
        message = "Name a card of the catalogue, or give your own card's name and memory."
        raise InputError(message, field="gpu")
    profile = profiles.get(name_key(label))
    if "name" in text and "gpu" in text:
        # A card of one's own is known by its size, which its profile has already.
        own_bytes = profile.total_bytes if profile and not profile.gpu else None
        card = _card(text["gpu"], "gpu", total_bytes or own_bytes)
        return label, card.device.name if card else ""
    if profile and ("name" in text or not total_bytes):
        return label, None
    card = _card(label, "name" if "name" in text else "gpu", total_bytes)
    if card is None or (profile and profile.gpu == card.device.name):
        return label, None
    # `NVIDIA L4` under `name` is the card L4, not a second profile, unless its size differs.
    is_the_card = "gpu" in text or _sized(card, total_bytes)[1].name == card.device.name
    return card.device.name if is_the_card else label, card.device.name


def _card(name: str, field: str, total_bytes: int | None) -> Card | None:
    """A size settles a name that several cards share, and makes a card that the catalogue lacks the operator's own."""
    if counted := COUNTED_NAME.fullmatch(name):
        message = f"{name} is {counted[1]} cards. Describe one, and give their count."
        raise InputError(message, field=field)
    if name.lower() == "cpu":
        raise InputError("A profile is for a GPU; a check takes cpu without one.", field=field)
    if total_bytes:
        card = find_card(f"{name} {round(total_bytes / GIB)}GB") or find_card(name)
        return card and nearest_in_size(card, total_bytes)
    if card := find_card(name):
        return card
    raise InputError(f"{why_not_found(name)} For a card of your own, give its memory.", field=field)


def _sized(card: Card | None, total_bytes: int | None) -> tuple[int, Device]:
    if card is None:
        if not total_bytes:
            raise InputError("For a card of your own, give its memory.", field="memory")
        return total_bytes, describe_gpu("", total_bytes)
    known_bytes = card.driver_total_mib * MIB
    if not total_bytes or _is_box_size(total_bytes, known_bytes):
        return known_bytes, card.device
    return total_bytes, describe_gpu(card.driver_name, total_bytes)


def _is_box_size(stated_bytes: int, reported_bytes: int) -> bool:
    return stated_bytes % GIB == 0 and 0 <= 1 - reported_bytes / stated_bytes <= _BOX_EXCESS
