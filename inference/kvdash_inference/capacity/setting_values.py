"""The types of settings: how a value of each is read, from JSON or from typed text."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_bytes, parse_count, parse_gib, parse_number

FLOAT_DTYPES = {
    **dict.fromkeys(("bfloat16", "bf16"), "bfloat16"),
    **dict.fromkeys(("float16", "fp16", "half"), "float16"),
    **dict.fromkeys(("float32", "fp32", "float"), "float32"),
}
DTYPES = {"auto": "auto", **FLOAT_DTYPES}
_PACKED_CACHES = """
    fp8 fp8_e4m3 fp8_e5m2 fp8_inc fp8_ds_mla fp8_per_token_head int8_per_token_head int4_per_token_head
    nvfp4 nvfp4_4over6 nvfp4_ds_mla nvfp4_swa_fp8 nvfp4_4over6_swa_fp8 mxfp4_mla turboquant_k8v4
    turboquant_4bit_nc turboquant_k3v4_nc turboquant_3bit_nc ultraquant_4bit octave_k3v4 octave_k3v3
    octave_k3v3_compact
"""
CACHE_DTYPES = DTYPES | {name: name for name in _PACKED_CACHES.split()}
_USUAL_CACHES = ("auto", "bfloat16", "float16", "float32", "fp8", "fp8_e5m2", "nvfp4", "turboquant_4bit_nc")

_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True)
_SWITCHES |= dict.fromkeys(("false", "no", "off", "0"), False)
_REVISION = re.compile(r"\w[\w./+-]{0,199}", re.ASCII)
_METHOD = re.compile(r"[a-z][a-z0-9_-]{0,39}")
# With neither a colon nor a query, it has no place for credentials.
_MODEL = re.compile(r"(?:(?:s3|gs|az|hf|oci|pvc)://)?[\w.~/$][\w./\\~+@${} -]{0,1023}")
MAX_MODEL_LEN = 2**31


def count_up_to(most: int) -> Callable[..., int]:
    def parse(value: object, *, field: str) -> int:
        number = parse_count(value, field=field)
        if not 1 <= number <= most:
            raise InputError(f"{field} must be from 1 to {most:,}, not {number:,}.", field=field)
        return number

    return parse


def one_of(spellings: Mapping[str, str]) -> Callable[..., str]:
    def parse(value: object, *, field: str) -> str:
        if chosen := spellings.get(_word(value).removeprefix("torch.")):
            return chosen
        choices = ", ".join(dict.fromkeys(spellings.values()))
        raise InputError(f"{field} must be one of {choices}, not {value!r:.40}.", field=field)

    return parse


def parse_length(value: object, *, field: str) -> int | Literal["auto"]:
    # vLLM spells auto as -1 too.
    is_auto = _word(value) in ("auto", "-1")
    return "auto" if is_auto else count_up_to(MAX_MODEL_LEN)(value, field=field)


def parse_fraction(value: object, *, field: str) -> float:
    fraction = parse_number(value, field=field)
    if not 0 < fraction <= 1:
        message = f"{field} must be above 0 and at most 1, such as 0.9, not {fraction:g}."
        raise InputError(message, field=field)
    return fraction


def parse_budget(value: object, *, field: str) -> int:
    if size_bytes := parse_bytes(value, field=field):
        return size_bytes
    message = f"{field} must be at least one byte. Leave it out to give the cache what is left."
    raise InputError(message, field=field)


def parse_switch(value: object, *, field: str) -> bool:
    if (word := _word(value)) in _SWITCHES:
        return _SWITCHES[word]
    raise InputError(f"{field} must be true or false, not {value!r:.40}.", field=field)


def parse_quantization(value: object, *, field: str) -> str | None:
    """Only the spelling is checked here: which methods apply depends on the checkpoint."""
    if isinstance(value, str) and _METHOD.fullmatch(word := _word(value)):
        return None if word in ("none", "auto") else word
    message = f"{field} must name a method, such as int8, fp8 or awq, not {value!r:.40}."
    raise InputError(message, field=field)


def parse_revision(value: object, *, field: str) -> str:
    if isinstance(value, str) and _REVISION.fullmatch(value.strip()) and ".." not in value:
        return value.strip()
    message = f"{field} must be a branch, a tag or a commit, such as main, not {value!r:.40}."
    raise InputError(message, field=field)


def parse_speculation(value: object, *, field: str) -> str:
    """An engine has more methods than a menu offers, and says itself which it knows."""
    if _METHOD.fullmatch(word := _word(value)):
        return word
    raise InputError(f"{field} must name a method, such as ngram, mtp or eagle3.", field=field)


def parse_model(value: object, *, field: str) -> str:
    if isinstance(value, str) and _MODEL.fullmatch(name := value.strip()) and " -" not in name:
        return name
    raise InputError(f"{field} must be a name such as Qwen/Qwen3-0.6B, or a folder.", field=field)


def parse_object(value: object, *, field: str) -> Mapping[str, Any]:
    with suppress(ValueError, RecursionError):
        value = json.loads(value) if isinstance(value, str) else value
    if not isinstance(value, Mapping):
        raise InputError(f"{field} must be a JSON object.", field=field)
    return value


def _word(value: object) -> str:
    return str(value).strip().lower()


class ValueType(NamedTuple):
    parse: Callable[..., Any]
    metavar: str
    choices: tuple[str, ...] = ()
    """What a menu offers. `parse` may take more."""


def count(most: int) -> ValueType:
    return ValueType(count_up_to(most), "N")


def tokens(most: int) -> ValueType:
    return ValueType(count_up_to(most), "TOKENS")


def choice(spellings: Mapping[str, str]) -> ValueType:
    return ValueType(one_of(spellings), "TYPE", tuple(dict.fromkeys(spellings.values())))


LENGTH = ValueType(parse_length, "TOKENS")
FRACTION = ValueType(parse_fraction, "FRACTION")
SIZE = ValueType(parse_budget, "SIZE")
GIBIBYTES = ValueType(parse_gib, "GIB")
METHOD = ValueType(parse_quantization, "METHOD")
CACHE_DTYPE = ValueType(one_of(CACHE_DTYPES), "TYPE", _USUAL_CACHES)
SPECULATION = ValueType(parse_speculation, "METHOD", ("ngram", "draft_model", "mtp", "eagle", "eagle3"))
MODEL = ValueType(parse_model, "MODEL")
REVISION = ValueType(parse_revision, "REVISION")
SWITCH = ValueType(parse_switch, "", ("true", "false"))
