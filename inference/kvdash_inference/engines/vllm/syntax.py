"""vLLM's command line. Its flags have the settings' own names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kvdash_inference.capacity.setting_values import MAX_MODEL_LEN
from kvdash_inference.capacity.settings import SETTINGS
from kvdash_inference.commands.flags import Flag
from kvdash_inference.commands.syntax import Syntax, own_spellings
from kvdash_inference.engines.vllm import speculative_config
from kvdash_inference.engines.vllm.flags import ALIASES, JSON_KEYS, OPTIONS

_ALLOW_LONG = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


class VllmSyntax(Syntax):
    def normalised(self, word: str) -> str:
        """`-O3`, `-O 3` and `-O.level=3`."""
        if word.startswith("-O."):
            return f"--compilation-config{word[2:]}"
        if level := re.fullmatch(r"-O(?:=(.+)|(\d))?", word):
            return "=".join(filter(None, ("--optimization-level", *level.groups())))
        return word

    def unpacked(self, flags: Sequence[Flag]) -> Sequence[Flag]:
        return list(speculative_config.by_key(flags))

    def implied_settings(self, flags: Sequence[Flag], settings: Mapping[str, Any]) -> dict[str, Any]:
        implied: dict[str, Any] = {}
        if limit := _raised_limit(flags, settings.get("max_model_len")):
            implied["raised_model_limit"] = limit
        if Flag("load_format", ("bitsandbytes",)) in flags:
            implied["quantization"] = "bitsandbytes"
        return implied

    def setting_flags(self, name: str, value: object) -> Iterator[Flag]:
        if name == "raised_model_limit" and value:
            yield Flag(_ALLOW_LONG, ("1",))
        yield from super().setting_flags(name, value)


_SYNTAX = VllmSyntax(
    program=("vllm", "serve"),
    spellings=own_spellings(name for name in SETTINGS if name != "raised_model_limit") | speculative_config.SPELLINGS,
    options=OPTIONS,
    aliases=ALIASES,
    json_keys=JSON_KEYS,
)


def find_syntax(version: str | None) -> Syntax:
    return _SYNTAX


def _raised_limit(flags: Sequence[Flag], length: object) -> int:
    """Overrides come as nested JSON or as dotted flags. Both put a number after its key."""
    overrides = (flag for flag in flags if flag.root in ("hf_overrides", "rope_scaling"))
    text = " ".join(word for flag in overrides for word in (flag.name, *flag.values))
    limits = [_number("max_position_embeddings", text)]
    if "yarn" in text:
        limits.append(_number("original_max_position_embeddings", text) * _number("factor", text))
    allowing = (flag.values[0].lower() for flag in flags if flag.name == _ALLOW_LONG)
    is_allowed = any(value in ("1", "true") for value in allowing)
    if is_allowed and isinstance(length, int):
        limits.append(length)
    return min(int(max(limits)), MAX_MODEL_LEN)


def _number(key: str, text: str) -> float:
    found = re.search(rf"""\b{key}["': ]{{1,8}}(\d{{1,10}}(\.\d{{1,6}})?)""", text)
    return float(found[1]) if found else 0
