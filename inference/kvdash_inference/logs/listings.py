"""Reads settings printed as Python reprs, which pastes cut short and strip of underscores."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator
from typing import Any

from kvdash_inference.commands.secrets import MAX_VALUE_CHARS
from kvdash_inference.logs.cleaning import Text

MAX_LISTING_CHARS = 24_000

_TOKEN = re.compile(r"'[^'\x01\x02]{0,4000}'|[(\[{<]|[)\]}>,\x01\x02…]|$")
_ITEM = re.compile(r"\.*'?(\w{1,64})'?[:=](.+)", re.DOTALL)
_CHOICES = ("quantization", "kv_cache_dtype")
_LOST_UNDERSCORE = re.compile(r"(awq|gptq|moe|fp8)(?=[a-z])")


def read_listing(text: Text, start: int, names: Collection[str]) -> dict[str, Any]:
    """The values of `names` in the listing at `start`. None stands for one that is no literal."""
    by_letters = {name.replace("_", ""): name for name in names}
    values = {}
    for item_start, item_stop in _items(text.packed, start):
        item = _ITEM.fullmatch(text.packed, item_start, item_stop)
        name = by_letters.get(item[1].replace("_", "")) if item else None
        if item is None or name is None or name in values:
            continue
        typed = _as_typed(text, item) if len(item[2]) <= MAX_VALUE_CHARS else ""
        values[name] = _literal(_LOST_UNDERSCORE.sub(r"\1_", typed) if name in _CHOICES else typed)
    return values


def _items(packed: str, start: int) -> Iterator[tuple[int, int]]:
    """The spans between the listing's own commas. An item that a pager cut is left out."""
    start += len(re.findall(r"^(?:',|:?[({]?)", packed[start : start + 2])[0])
    depth = 0
    for token in _TOKEN.finditer(packed, start, start + MAX_LISTING_CHARS):
        mark = token[0][:1]
        if mark in ("(", "[", "{", "<"):
            depth += 1
        elif depth and mark in (")", "]", "}", ">"):
            depth -= 1
        elif mark != "'" and not (depth and mark == ","):
            if mark not in (">", "…"):
                yield start, token.start()
            if mark != ",":
                return
            start = token.end()


def _as_typed(text: Text, item: re.Match[str]) -> str:
    """A folder or a template may hold spaces. A Hub id never does, however it was wrapped."""
    found = text.respaced(*item.span(2)) if re.match(r"'[/.~{]", item[2]) else None
    return re.sub(r"\s*\n\s*", "", found[0]) if found else item[2]


def _literal(printed: str) -> Any:
    """None for what no flag could give, such as an object's repr."""
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(printed)
        json.dumps(value, allow_nan=False)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        is_word = re.fullmatch(r"[\w./-]+", printed) and "..." not in printed
        return printed.removeprefix("torch.") if is_word else None
    return value
