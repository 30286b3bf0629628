"""The card that a pod's node labels select, and the label's value for another card."""

import re
from typing import NamedTuple

from kvdash_inference.hardware.cards import Card
from kvdash_inference.hardware.catalogue import find_card
from kvdash_inference.hardware.names import cards_named
from kvdash_inference.manifests.pods import Labels

PRODUCT = "nvidia.com/gpu.product"
GKE_ACCELERATOR = "cloud.google.com/gke-accelerator"
KUBEAI_PROFILE = "resourceProfile"
SPELLED_LABELS = (PRODUCT, GKE_ACCELERATOR, KUBEAI_PROFILE)
"""Those for which `label_value` knows values."""

_PARTITIONS = ("cloud.google.com/gke-gpu-partition-size", "nvidia.com/mig.config")
_NAMES_A_CARD = re.compile(
    r"gpu\.product|product-name|accelerator([-_]type)?$|gpu-name$|gpu\.nvidia\.com/(class|model)|^resourceProfile$"
)
_NAMES_A_MACHINE = re.compile(r"instance-(type|family)$|machine-family$")
_MAY_NAME_A_CARD = re.compile(r"gpu|accelerator|class|pool|group|profile", re.IGNORECASE)
_PART_OF_A_NAME = re.compile(r"(?!x\d+$|\d+x$|[sv]\d+$|\d$)(\w*\d\w*|pcie|nvl|sxm|ti|ada|rtx|pro)")
_HARMLESS = re.compile(r"[\w .-]{1,63}", re.ASCII)

# From the clouds' own lists of machine types.
_MACHINES = {
    r"g4dn\b|standard_nc\d+as_t4": "T4",
    r"g5\b": "A10G",
    r"standard_nv\d+adm?s_a10_": "A10",
    r"gr?6\b|g2\b": "L4",
    r"g6e\b": "L40S",
    r"g7e\b|g4\b": "RTX-PRO-6000",
    r"p3\b|standard_nc\d+r?s_v3": "V100-16GB",
    r"p3dn\b|standard_nd40rs_v2": "V100-32GB",
    r"p4d\b|a2-(high|mega)gpu|standard_nd96asr_": "A100-40GB",
    r"p4de\b|a2-ultragpu|standard_nd96ams?r?_a100": "A100-80GB",
    r"standard_nc\d+ads_a100": "A100-80GB-PCIe",
    r"p5\b|a3-(high|mega|edge)gpu|standard_nd96isr?_h100": "H100-80GB",
    r"standard_nc\d+adi?s_h100": "H100-NVL",
    r"p5en?\b|a3-ultragpu|standard_nd96isr_h200": "H200",
    r"p6-b200|a4-highgpu": "B200",
    r"p6-b300": "B300",
    r"p6e-gb200|a4x-highgpu": "GB200",
    r"standard_nd96isr?_mi300x": "MI300X",
}
_GKE_NAMES = {
    "T4": "nvidia-tesla-t4",
    "L4": "nvidia-l4",
    "A100-40GB": "nvidia-tesla-a100",
    "A100-80GB": "nvidia-a100-80gb",
    "H100-80GB": "nvidia-h100-80gb",
    "H200": "nvidia-h200-141gb",
    "B200": "nvidia-b200",
    "GB200": "nvidia-gb200",
    "RTX-PRO-6000": "nvidia-rtx-pro-6000",
}
_KUBEAI_PROFILES = {
    **{name: f"nvidia-gpu-{name.lower()}" for name in ("T4", "L4", "L40S", "A100-40GB", "A100-80GB", "GH200")},
    "H100-80GB": "nvidia-gpu-h100",
    "MI300X": "amd-gpu-mi300x",
}


class Selection(NamedTuple):
    key: str = ""
    value: str = ""
    cards: tuple[Card, ...] = ()
    """Those that the pod may get, smallest first. None where the catalogue lacks one."""

    @property
    def unknown_name(self) -> str | None:
        return self.value if not self.cards and _HARMLESS.fullmatch(self.value) else None


def select_card(labels: Labels) -> Selection:
    """By the label that says most. A machine's type, or a pool's name, counts only if it is understood."""
    unknown = None
    for pattern in (_NAMES_A_CARD, _NAMES_A_MACHINE, _MAY_NAME_A_CARD):
        for key in filter(pattern.search, labels):
            values = [value for value in labels[key] if re.search(r"\d", value)]
            cards = {value: _card(value, is_machine=pattern is _NAMES_A_MACHINE) for value in values}
            known = sorted(((card, value) for value, card in cards.items() if card), key=_size)
            if known and len(known) == len(cards):
                return Selection(key, known[0][1], tuple(dict.fromkeys(card for card, _ in known)))
            # `a100` names a card under any label, though not its size.
            unclear = (value for value in values if not cards[value])
            if value := next((each for each in unclear if pattern is _NAMES_A_CARD or cards_named(each[:100])), None):
                unknown = unknown or Selection(key, value)
    return unknown or Selection()


def label_value(key: str, name: str) -> str | None:
    """What selects this card under that label, where the spelling is known."""
    if key == GKE_ACCELERATOR:
        return _GKE_NAMES.get(name)
    if key == KUBEAI_PROFILE:
        return _KUBEAI_PROFILES.get(name)
    card = find_card(name)
    is_nvidias = card and card.device.kind == "cuda" and not card.device.is_slice
    return card.driver_name.replace(" ", "-") if card and is_nvidias and key == PRODUCT else None


def is_time_sliced(labels: Labels) -> bool:
    is_marked = any(value.upper().endswith("-SHARED") for value in labels.get(PRODUCT, ()))
    strategies = (values for key, values in labels.items() if key.endswith("sharing-strategy"))
    return is_marked or any(value != "none" for values in strategies for value in values)


def mig_profile(labels: Labels) -> str | None:
    """That of a node whose cards are all cut alike, so that each `nvidia.com/gpu` is one slice."""
    values = (value for key in _PARTITIONS for value in labels.get(key, ()))
    return next((found[1] for value in values if (found := re.fullmatch(r"(?:all-)?(\dg\.\d+gb)", value))), None)


def _card(value: str, *, is_machine: bool) -> Card | None:
    text = value[:100].lower()
    if is_machine:
        text = text.removeprefix("ml.")  # SageMaker's
        if name := next((name for pattern, name in _MACHINES.items() if re.match(pattern, text)), None):
            return find_card(name)
        if "gpu" not in text:
            return None
    words = filter(_PART_OF_A_NAME.fullmatch, re.split(r"[^a-z0-9]+", text))
    return find_card(text) or find_card(" ".join(words))


def _size(selected: tuple[Card, str]) -> int:
    return selected[0].device.memory_bytes
