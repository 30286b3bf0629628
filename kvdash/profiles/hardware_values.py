"""The figures of a hardware profile, as people type them."""

import re
from collections.abc import Mapping

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB, TIB, format_bytes, parse_bytes, parse_count, parse_number

MAX_OWNED = 1_000_000
_CURRENCY = re.compile(r"[$€£¥]|usd|eur|gbp|(/|per )\s*h(ou)?r?\b", re.IGNORECASE)


def parse_total_bytes(text: str) -> int:
    # On a card, "24G" and "24g" both mean 24 GB.
    total_bytes = parse_bytes(text.upper(), field="memory", unit=GIB)
    if not GIB <= total_bytes <= 4 * TIB:
        size = format_bytes(total_bytes)
        message = f"memory {text} is {size}, which no card has. Write it as 24 GB or 24576 MiB."
        raise InputError(message, field="memory")
    return total_bytes


def parse_capability(text: str) -> str:
    if re.fullmatch(r"gfx\d[\da-f]{2,3}", text.lower(), re.ASCII):
        return text.lower()
    match = re.fullmatch(r"(\d\d?)(?:[.,](\d)0?)?|sm_?(\d\d?)(\d)", text.lower(), re.ASCII)
    if not match:
        message = f"capability must be a compute capability such as 8.6, or gfx942, not {text!r:.40}."
        raise InputError(message, field="capability")
    return f"{match[1] or match[3]}.{match[2] or match[4] or 0}"


def parse_rate(text: Mapping[str, str], field: str, unit: str, least: float) -> float | None:
    if field not in text:
        return None
    rate = parse_number(text[field].upper().removesuffix(unit.upper()), field=field)
    if not least <= rate <= 1e6:
        message = f"{field} must be from {least:g} to 1,000,000 {unit}, not {rate:g}."
        raise InputError(message, field=field)
    return rate


def parse_price(text: str) -> float:
    digits = _CURRENCY.sub("", text).strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", digits):
        readings = f"{digits.replace(',', '.')} or {digits.replace(',', '')}"
        message = f"The price {text} could be {readings}. Write one of them."
        raise InputError(message, field="price_per_hour")
    return parse_number(digits, field="price_per_hour")


def parse_owned(text: str) -> int:
    if re.fullmatch(r"\d{1,3}\.000", text):
        message = f"The count {text} could be {text[:-4]} or {text[:-4]}000. Write one of them."
        raise InputError(message, field="owned")
    if (owned := parse_count(text, field="owned")) > MAX_OWNED:
        raise InputError(f"owned must be at most {MAX_OWNED:,}, not {owned:,}.", field="owned")
    return owned
