"""A log line that kvdash knows, written as the engine prints it.

In a template, `{name}` is a figure whose kind follows from its name, and `...` is a gap. White
space, case and underscores never matter, and any punctuation matches any other, or none.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal

Stage = Literal["loading", "profiling", "cache", "graphs", "prefill_graphs", "warm_up", "serving"]
"""What an engine is busy with. Between its weights and its cache, it is `profiling`."""


class Phase(IntEnum):
    """How far a start has come when a line is printed."""

    ANY = 0
    LAUNCH = 1
    WEIGHTS = 2
    BUDGET = 3
    POOL = 4
    WARM = 5
    READY = 6


_PUNCTUATION = r"[^a-z0-9\x01-\x03]{0,8}?"
_GAP = r".{0,240}?"
_NOT_CUT = r"(?![\d>…])"
_DECIMAL = r"(?<!\d)-?\d{1,9}(?:[.,]\d{1,20})?"
_INTEGER = r"(?<!\d)(?:\d{1,4}(?:\.\d{1,2})?k(?!size|v)|\d{1,3}(?:[,.'_]\d{3}){1,4}(?![\d]|\.\d)|\d{1,15}(?!,\d{0,2}>))"
_SIZE = rf"(?:{_DECIMAL}_?(?:gi?b|mi?b|ki?b|gi?(?=>))|\d{{1,15}}bytes)"
_GIB_IN = {"g": 1, "m": 2**-10, "k": 2**-20, "b": 2**-30}
_WORDS = {
    "engine_version": r"\d{1,2}\.\d{1,3}\.\d{1,2}(?:rc\d{1,2})?(?:\.post\d)?(?:\.dev\d{1,10})?",
    "model": r"[\w./~@+-]{2,200}?(?=\.\.\.|info\d\d-|\d{4}-\d\d-\d\dt|[^\w./~@+>…-]|$)",
    "gpu": r"(?:nvidia|tesla|amd)[\w-]{2,60}",
}
_DECIMALS = {"max_concurrency", "gpu_memory_utilization"}


@dataclass(frozen=True)
class Line:
    template: str
    phase: Phase = Phase.ANY
    cause: str | None = None
    """Set on a failure."""
    fatal: bool = True
    """False for a failure that engines also print as a warning, and then carry on."""
    tag: str | None = None
    """A fact that the line's mere presence gives."""
    stage: Stage | None = None
    """The one that begins here, where the phase does not tell; of a failure, the one that it ends."""
    lists: str | None = None
    """Set where a listing follows: `asked` (only those given), `all`, or `resolved` (defaulted)."""
    is_searched: bool = True
    """False where it matters only at a log's end or beside another line, so that a long log is read faster."""

    @cached_property
    def anchor(self) -> str:
        """The letters of its longest fixed stretch."""
        stretches = re.split(r"\{[^}]*\}|\.\.\.|\[[^\]]*\]", self.template.lower())
        return max((re.sub("[^a-z]", "", stretch) for stretch in stretches), key=len)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(_expression(self.template.lower()), re.DOTALL)

    def values(self, found: re.Match[str], text: str) -> dict[str, Any]:
        """`found` is a match in the lower case of `text`."""
        named = [name for name, printed in found.groupdict().items() if printed]
        return {name: _value(name, text[slice(*found.span(name))]) for name in named}


def _expression(template: str) -> str:
    """`[a|b]` are variants, and `[a|]` may be missing."""
    parts = []
    for token in re.findall(r"\{[^}]*\}|\.\.\.|[\[|\]]|[a-z0-9█]+|_|\S", template):
        if token.startswith("{"):
            parts += [_PUNCTUATION, _figure(token[1:-1]), "_?"]
        elif token in ("[", "|", "]", "...", "_"):
            parts.append({"[": "(?:", "|": "|", "]": ")", "...": _GAP, "_": "_?"}[token])
        else:
            parts.append(token if token.isalnum() or token == "█" else _PUNCTUATION)
    merged = [
        part
        for part, following in zip(parts, [*parts[1:], _PUNCTUATION], strict=True)
        if (part, following) != (_PUNCTUATION, _PUNCTUATION)
    ]
    return "".join(merged).removeprefix(_PUNCTUATION)


def _figure(field: str) -> str:
    """`{name:bare}` is a size whose unit comes further on. A `{_name}` is only stepped over."""
    name, _, form = field.partition(":")
    if name in _WORDS:
        shape = _WORDS[name]
    elif name.endswith("_gib") and not form:
        shape = _SIZE
    else:
        shape = f"(?:{_DECIMAL if _is_decimal(name) else _INTEGER}){_NOT_CUT}"
    return f"(?:{shape})" if name.startswith("_") else f"(?P<{name}>{shape})"


def _is_decimal(name: str) -> bool:
    return name in _DECIMALS or name.endswith("_gib") or "fraction" in name


def _value(name: str, printed: str) -> Any:
    if name in _WORDS:
        return printed
    number, unit = re.findall(r"([^a-z]+)([a-z]?)", printed.lower())[0]
    if _is_decimal(name):
        return round(float(number.rstrip("_").replace(",", ".")) * _GIB_IN.get(unit, 1), 4)
    return round(float(number) * 1000) if unit else int(re.sub(r"\D", "", number))
