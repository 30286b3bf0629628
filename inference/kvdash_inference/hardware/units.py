"""Sizes and counts as people type them (`24GB`, `24576 MiB`, `32k`) and as they read them."""

import re
from decimal import Decimal

from kvdash_inference.errors import InputError

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

# Memory is sold in binary units under decimal names: a "24GB" card has 24 GiB.
_BINARY = {"k": KIB, "m": MIB, "g": GIB, "t": TIB}
_BYTE_UNITS = {"b": 1} | {prefix + tail: size for prefix, size in _BINARY.items() for tail in ("b", "ib", "i")}
# A bare letter follows vLLM's command line,
# so that a pasted flag means the same here: 32k is 32,000 and 32K is 32,768.
_LETTERS = {"k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "K": KIB, "M": MIB, "G": GIB, "T": TIB}

_QUANTITY = re.compile(r"([-+]?[0-9.][0-9.,_ ]*(?:[eE][-+]?[0-9]{1,2})?)\s*([a-zA-Z%]*)")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_LARGEST = 2**60
_LONGEST_TEXT = 64


def parse_number(value: object, *, field: str) -> float:
    """A plain number that is not negative; `90%` is 0.9."""
    number, suffix = _split(value, field, "a number, such as 0.9")
    if suffix not in ("", "%"):
        raise _unreadable(value, field, "a number, such as 0.9")
    return float(number / 100 if suffix else number)


def parse_count(value: object, *, field: str) -> int:
    """A whole number that is not negative: `4096`, `32,768`, `32k` (32,000) or `32K` (32,768)."""
    expected = "a whole number, such as 4096 or 32k"
    number, suffix = _split(value, field, expected)
    count = number * _LETTERS.get(suffix, 1)
    if (suffix and suffix not in _LETTERS) or count != int(count):
        raise _unreadable(value, field, expected)
    return _bounded(count, field)


def parse_bytes(value: object, *, field: str, unit: int = 1) -> int:
    """A size in bytes. A number with no unit counts in `unit`."""
    expected = "a size, such as 24GB, 1.5 GiB or 24576 MiB"
    number, suffix = _split(value, field, expected)
    # Only a flag that counts bytes has vLLM's decimal letters. Elsewhere, "24g" is 24 GiB.
    letter = suffix if unit == 1 else suffix.upper()
    scale = (_LETTERS.get(letter) or _BYTE_UNITS.get(suffix.lower())) if suffix else unit
    if scale is None:
        raise _unreadable(value, field, expected)
    return _bounded(number * scale, field)


def parse_gib(value: object, *, field: str) -> float:
    """A size in GiB, which is also the unit of a bare number."""
    return round(parse_bytes(value, field=field, unit=GIB) / GIB, 8)


def format_bytes(size_bytes: float) -> str:
    for name, unit in (("TiB", TIB), ("GiB", GIB)):
        if abs(size_bytes) >= unit:
            return f"{size_bytes / unit:,.2f} {name}"
    for name, unit in (("MiB", MIB), ("KiB", KIB)):
        if abs(size_bytes) >= unit:
            return f"{size_bytes / unit:,.1f} {name}"
    return f"{size_bytes:.0f} B"


def _split(value: object, field: str, expected: str) -> tuple[Decimal, str]:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise _unreadable(value, field, expected)
    if isinstance(value, int):
        number, suffix = Decimal(value), ""
    else:
        text = " ".join(str(value).replace("−", "-").split())
        match = _QUANTITY.fullmatch(text) if len(text) <= _LONGEST_TEXT else None
        if not match:
            raise _unreadable(value, field, expected)
        digits, suffix = match[1].replace(" ", ""), match[2]
        try:
            number = Decimal(digits.replace(",", "" if _THOUSANDS.fullmatch(digits) else "."))
        except ArithmeticError:
            raise _unreadable(value, field, expected) from None
    if number < 0:
        raise InputError(f"{field} cannot be negative, but it is {value}.", field=field)
    return number, suffix


def _bounded(number: Decimal, field: str) -> int:
    if number > _LARGEST:
        raise InputError(f"{field} is too large: {number:.3g} is beyond any machine.", field=field)
    return int(number)


def _unreadable(value: object, field: str, expected: str) -> InputError:
    return InputError(f"{field} must be {expected}, not {value!r:.{_LONGEST_TEXT}}.", field=field)
