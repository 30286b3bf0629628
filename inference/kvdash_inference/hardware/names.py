"""Which cards a name can mean, as people, drivers and Kubernetes node labels spell it."""

import re
from functools import cache

from kvdash_inference.hardware.cards import SLICES, WHOLE_CARDS, Card

_MAKERS = r"nvidia|geforce|tesla|amd|instinct|radeon"
# A form factor, a virtual function, a time-sliced card, and one of Google Cloud's machine types.
_NOISE = re.compile(rf"{_MAKERS}|\b(generation|edition|oam|o|vf|hf|shared|mega)\b")
_SIZE = re.compile(r"(?<![a-z0-9])(\d+) ?g(?:i?b)?\b")
_WORD = re.compile(r"rtx|rx(?=\d)|sxm(?=\d|\b)|max(?=q)|\d+(?=ti|ada|xtx|d\b)|[a-z0-9]+")
# rocm-smi may print the PCI database's name: "Aqua Vanjaram [Instinct MI300X]".
_BRACKETED = re.compile(r"\[(.+)\]")
_MIG_PROFILE = re.compile(r"(?:mig[ _-]*)?(?<![a-z0-9])(\dg\.\d+gb)(?:[+.]me)?")
_MODEL_NUMBER = re.compile(r"[a-z]{1,2}\d+[a-z]?|\d0[5-9]0")
_AMD = re.compile(r"amd|radeon|instinct|ryzen|strix halo|\b(mi|rx|gfx)[ _-]?\d|\b(r9|w[679])\d00\b")
_OTHER_MAKER = re.compile(r"\b(apple|intel|arc|gaudi\d?|tpu|ascend|trainium\d?|inferentia\d?|m[1-5] (pro|max|ultra))\b")
_UNIFIED = re.compile(r"\b(jetson|orin|thor|gx10|strix halo|ryzen|80[56]0s|mi300a)\b")

# Google Cloud's labels, which leave the size out.
_LABELS = {"nvidia-tesla-a100": "A100-40GB", "nvidia-tesla-v100": "V100-16GB"}
# A bare "H100" is the SXM part in every price list.
_ALIASES = {"h100": "H100-80GB"}
# What people call a card, beyond the words of its own two names.
_OTHER_WORDS = {
    "H100-80GB": "sxm5",
    "H100-NVL": "94gb",
    "H800": "sxm5",
    "H200": "sxm5 141gb",
    "H200-NVL": "141gb",
    # The larger sizes in its names are of the CPU's memory.
    "GH200": "96gb 120gb 240gb",
    "B200": "sxm6 180gb 192gb",
    "GB200": "nvl72 186gb",
    "GB300": "nvl72",
    "GB300-Station": "dgx",
    "GB10": "dgx spark",
    "MI325X": "mi325",
    "MI355X": "mi355",
}
_SOLD_AS_GB = (12, 16, 24, 32, 40, 48, 80, 96, 128, 192, 256, 288)
# Without one of these, the name is another card's.
_NEVER_LEFT_OUT = {"ti", "xtx"}
_SLICED_LIKE = {"A100-80GB-PCIe": "A100-80GB"}


def cards_named(name: str) -> list[Card]:
    """One card, or several where the name leaves out what tells their sizes apart."""
    name = name.strip().lower()
    if profile := _MIG_PROFILE.search(name):
        names = (card.device.name for card in _could_be(_MIG_PROFILE.sub(" ", name)))
        slices = {f"{_SLICED_LIKE.get(each, each)}-MIG-{profile[1]}" for each in names}
        return [card for card in SLICES if card.device.name in slices]
    matches = _could_be(name)
    matches = [card for card in matches if card.is_common] or matches
    is_one_size = len({card.driver_total_mib for card in matches}) == 1
    return matches[:1] if is_one_size else matches


def cards_of_same_model(name: str) -> list[Card]:
    """Those that share a word such as `V100` or `3090` with the name, and so its architecture."""
    models = set(filter(_MODEL_NUMBER.fullmatch, _words(name)))
    return [card for card in WHOLE_CARDS if models.intersection(_words(card.device.name)[:2])]


def names_amd_card(name: str) -> bool:
    return bool(_AMD.search(name.lower()))


def names_other_maker(name: str) -> bool:
    return bool(_OTHER_MAKER.search(name.lower()))


def names_unified_memory(name: str) -> bool:
    return bool(_UNIFIED.search(name.lower()))


def names_slice(name: str) -> bool:
    return bool(_MIG_PROFILE.search(name.lower()))


def _could_be(name: str) -> list[Card]:
    asked = _words(_LABELS.get(name, name))
    spelling = "".join(asked)
    for card in WHOLE_CARDS:
        if spelling in _spellings(card) or _ALIASES.get(spelling) == card.device.name:
            return [card]
    if _SIZE.fullmatch(spelling) or not asked:
        return []
    return [card for card in WHOLE_CARDS if _could_mean(set(asked), _known_words(card))]


def _could_mean(asked: set[str], known: set[str]) -> bool:
    return known & _NEVER_LEFT_OUT <= asked <= known


def _words(name: str) -> list[str]:
    bracketed = _BRACKETED.search(name)
    text = (bracketed[1] if bracketed else name).lower().replace("_", " ")
    return _WORD.findall(_SIZE.sub(r"\1gb", _NOISE.sub(" ", text)))


@cache
def _spellings(card: Card) -> tuple[str, str]:
    return "".join(_words(card.device.name)), "".join(_words(card.driver_name))


@cache
def _known_words(card: Card) -> set[str]:
    size_gib = card.driver_total_mib / 1024
    sizes = [f"{size}gb" for size in _SOLD_AS_GB if 0.92 * size <= size_gib <= size]
    names = [card.device.name, card.driver_name, _OTHER_WORDS.get(card.device.name, "")]
    return set(_words(" ".join(names + sizes)))
