"""Readers of single settings, from JSON values or typed text."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_bytes, parse_count, parse_number

FLOAT_DTYPES = {
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    **dict.fromkeys(("float16", "fp16", "half"), "float16"),
    **dict.fromkeys(("float32", "fp32", "float"), "float32"),
}
DTYPES = {"auto": "auto", **FLOAT_DTYPES}
CACHE_DTYPES = DTYPES | dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2"), "fp8")

_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_REVISION = re.compile(r"\w[\w./+-]{0,199}", re.ASCII)
_METHOD = re.compile(r"[a-z][a-z0-9_-]{0,39}")
MAX_MODEL_LEN = 2**31


def count_up_to(most: int) -> Callable[..., int]:
    def parse(value: object, *, field: str) -> int:
        count = parse_count(value, field=field)
        if not 1 <= count <= most:
            raise InputError(f"{field} must be from 1 to {most:,}, not {count:,}.", field=field)
        return count

    return parse


def one_of(spellings: Mapping[str, str]) -> Callable[..., str]:
    def parse(value: object, *, field: str) -> str:
        if choice := spellings.get(_word(value).removeprefix("torch.")):
            return choice
        choices = ", ".join(dict.fromkeys(spellings.values()))
        raise InputError(f"{field} must be one of {choices}, not {value!r:.40}.", field=field)

    return parse


def parse_length(value: object, *, field: str) -> int | Literal["auto"]:
    # vLLM spells auto as -1 too.
    return "auto" if _word(value) in ("auto", "-1") else count_up_to(MAX_MODEL_LEN)(value, field=field)


def parse_fraction(value: object, *, field: str) -> float:
    fraction = parse_number(value, field=field)
    if not 0 < fraction <= 1:
        raise InputError(f"{field} must be above 0 and at most 1, such as 0.9, not {fraction:g}.", field=field)
    return fraction


def parse_budget(value: object, *, field: str) -> int:
    if size_bytes := parse_bytes(value, field=field):
        return size_bytes
    raise InputError(f"{field} must be at least one byte. Leave it out to give the cache what is left.", field=field)


def parse_switch(value: object, *, field: str) -> bool:
    if (word := _word(value)) in _SWITCHES:
        return _SWITCHES[word]
    raise InputError(f"{field} must be true or false, not {value!r:.40}.", field=field)


def parse_quantization(value: object, *, field: str) -> str | None:
    """Only the spelling is checked here: which methods apply depends on the checkpoint."""
    if isinstance(value, str) and _METHOD.fullmatch(word := _word(value)):
        return None if word in ("none", "auto") else word
    raise InputError(f"{field} must name a method, such as int8, fp8 or awq, not {value!r:.40}.", field=field)


def parse_revision(value: object, *, field: str) -> str:
    if isinstance(value, str) and _REVISION.fullmatch(value.strip()) and ".." not in value:
        return value.strip()
    raise InputError(f"{field} must be a branch, a tag or a commit, such as main, not {value!r:.40}.", field=field)


def _word(value: object) -> str:
    return str(value).strip().lower()
