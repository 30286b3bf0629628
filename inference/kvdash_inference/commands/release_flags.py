"""The flags of one version of an engine, and what its parser would reject."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from kvdash_inference.commands.flag_classes import FlagClasses
from kvdash_inference.commands.flags import Flag, Option
from kvdash_inference.commands.release_table import ReleaseTable, Span, is_up_to
from kvdash_inference.commands.secrets import has_variable

_NUMBERS = {
    "int": (re.compile(r"[+-]?[\d_]+"), "a whole number"),
    "count": (re.compile(r"[+-]?[\d_]+|\d+[KMGT]|\d+(\.\d+)?[kmgt]"), "a whole number, such as 8192 or 8k"),
    "float": (re.compile(r"[+-]?([\d_]+\.?\d*|\.\d+)([eE][+-]?\d+)?"), "a number"),
}
_MOST_CHOICES_LISTED = 12


class Spelled(NamedTuple):
    """One spelling of a flag."""

    meaning: str
    """The flag's usual name, with `no_` where this spelling turns it off."""
    takes: str
    spans: list[Span]


class Lack(NamedTuple):
    """A model that other releases run."""

    is_dropped: bool
    history: str
    nearest_version: str


class ReleaseFlags:
    """A version that is not in the table is taken to have the flags of the releases around it."""

    def __init__(self, table: ReleaseTable, version: str | None, classes: FlagClasses) -> None:
        self.table, self.version, self.classes = table, version, classes
        self.places, self.is_exact = table.places_of(version)
        self.is_after_newest = table.is_after_newest(version)

    def holds(self, spans: Sequence[Span]) -> bool:
        return any(place in span for span in spans for place in self.places)

    @cached_property
    def spellings(self) -> dict[str, Spelled]:
        """Of every release. Each is as this version has it, or else as the last that had it."""
        found: dict[str, Spelled] = {}
        rows = ((name, detail, span) for name, each in self.table.of_kind("flag").items() for detail, span in each)
        for name, detail, span in sorted(rows, key=lambda row: (self.holds([row[2]]), row[2].stop)):
            takes, *spellings = detail.split()
            for spelling in spellings:
                key = _name_of(spelling.removeprefix("!"))
                is_off = spelling.startswith("!") and not name.startswith("no_")
                spans = found[key].spans if key in found else []
                found[key] = Spelled(f"no_{name}" if is_off else name, takes, [*spans, span])
        return found

    @cached_property
    def taken(self) -> frozenset[str]:
        return frozenset(name for name, each in self.spellings.items() if self.holds(each.spans))

    def usual_name(self, name: str) -> str:
        """A spelling that this version lacks stays as it is, to be rejected."""
        meaning = self.spellings[name].meaning if name in self.taken else name
        return meaning if meaning in self.taken else name

    def option(self, name: str) -> Option | None:
        if name.isupper():
            return self._variable(name)
        if (spelled := self.spellings.get(name)) is None:
            return None
        kind = spelled.takes.rstrip("+*?")
        nargs: Literal[0, 1, "+"] = 0 if kind == "switch" else "+" if spelled.takes.endswith(("+", "*")) else 1
        is_public = kind not in ("text", "json") or self.classes.is_public(spelled.meaning)
        return Option(nargs, is_public, self.classes.effect(spelled.meaning))

    def absence(self, name: str) -> str | None:
        """Why this version has no such flag, as a sentence that may be empty. None if it may have it."""
        if name in self.taken:
            return None
        successor = self.successor(name)
        if spelled := self.spellings.get(name):
            return self.table.history(spelled.spans, self.places) + (f" Use {successor}." if successor else "")
        if successor:
            return f"Use {successor}."
        return _spelling_hint(name, self.taken) if self.is_exact else None

    def successor(self, name: str) -> str | None:
        """What to write in place of a spelling that this version lacks."""
        if name in self.taken:
            return None
        meaning = self.spellings[name].meaning if name in self.spellings else name
        return spelling_of(meaning) if meaning in self.taken else self.classes.successors.get(name)

    def fault(self, flag: Flag) -> str | None:
        """What is wrong with the values of a flag that this version has, as "takes no value"."""
        if flag.root not in self.taken:
            return None
        name, takes, _ = self.spellings[flag.root]
        if takes == "switch":
            took_value = is_up_to(self.version, self.classes.took_values_until.get(name, ""))
            return "takes no value" if flag.values and not took_value else None
        if not flag.values:
            return None if takes.endswith(("?", "*")) else "needs a value"
        values = [value for value in flag.values if value != "None" and not has_variable(value)]
        if flag.name != flag.root:
            return self._key_fault(name, [flag.name.split(".")[1].removesuffix("+")])
        faults = (self._value_fault(name, takes.rstrip("+*?"), value) for value in values)
        return next(filter(None, faults), None)

    def lack_of_model(self, architecture: str) -> Lack | None:
        """None if this version has code for it, or if no release has."""
        rows = self.table.of_kind("model").get(architecture, ())
        spans = [span for state, span in rows if state == "runs"]
        if not spans or self.holds(spans):
            return None
        is_dropped = "dropped" in self._details("model", architecture)
        places = (place for span in spans for place in span)
        nearest = min(places, key=lambda place: abs(place - self.places.start))
        return Lack(is_dropped, self.table.history(spans, self.places), self.table.versions[nearest])

    def _value_fault(self, name: str, kind: str, value: str) -> str | None:
        if kind == "json":
            try:
                parsed = json.loads(value)
            except ValueError:
                return f"takes JSON, not {value}"
            if isinstance(parsed, dict):
                return self._key_fault(name, parsed)
            return f"takes a JSON object, not {value}" if any(self._details("key", name)) else None
        choices = list(self._details("choice", name))
        if value in choices or (kind == "text" and (not choices or _folded(value) in map(_folded, choices))):
            return None
        if kind in _NUMBERS:
            pattern, expected = _NUMBERS[kind]
            if pattern.fullmatch(value):
                return None
            choices = [expected, *choices]
        elsewhere = [span for word, span in self.table.of_kind("choice").get(name, ()) if word == value]
        if elsewhere:
            return f"does not take {value}. {self.table.history(elsewhere, self.places)}".removesuffix(".")
        if not self.is_exact and kind not in _NUMBERS:
            return None
        if len(choices) > _MOST_CHOICES_LISTED:
            return f"does not take {value}"
        return f"takes {' or '.join(choices)}, not {value}"

    def _key_fault(self, name: str, keys: Sequence[str] | dict[str, object]) -> str | None:
        known = set(self._details("key", name))
        strange = [key for key in keys if key not in known] if known and self.is_exact else []
        return f"has no key {strange[0]}" if strange else None

    def _details(self, kind: str, name: str) -> Iterator[str]:
        return (detail for detail, span in self.table.of_kind(kind).get(name, ()) if self.holds([span]))

    def _variable(self, name: str) -> Option | None:
        """A version ignores the variables that it does not have."""
        if (rows := self.table.of_kind("variable").get(name)) is None:
            return None
        is_public = all(kind != "text" for kind, _ in rows) or self.classes.is_public(name)
        is_read = self.holds([span for _, span in rows]) or not self.is_exact
        return Option(1, is_public, self.classes.effect(name) if is_read else None)


def spelling_of(name: str) -> str:
    return name if name.startswith("-") else f"--{name.replace('_', '-')}"


def _name_of(spelling: str) -> str:
    """A short flag keeps its dash."""
    return spelling[2:].replace("-", "_") if spelling.startswith("--") else spelling


def _folded(word: str) -> str:
    return word.lower().replace("-", "_")


@lru_cache(maxsize=256)
def _spelling_hint(name: str, known: frozenset[str]) -> str:
    """It takes milliseconds, and remedies try the same missing flag for check after check."""
    from difflib import get_close_matches

    close = get_close_matches(name.lstrip("-"), known, n=1, cutoff=0.8)
    return f"Did you mean {spelling_of(close[0])}?" if close else "Check the spelling."
