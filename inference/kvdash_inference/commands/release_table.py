"""What each release of an engine takes, as `python -m tools.releases` read it from that release.

The file is tab-separated. Its first line lists the releases, oldest first. Each further line is a
fact, then the first release of which it holds, then the first of which it no longer does, if any:

    flag      NAME          its type, then its spellings; `!` marks one that turns a switch off
    choice    FLAG          a word that the flag takes
    key       FLAG          a key of its JSON, where the engine refuses any other
    variable  NAME          its type
    model     ARCHITECTURE  `runs`, or `dropped` where the engine refuses it by name
    lacks     ARCHITECTURE  a setting that the engine's code for it does not support

A type is switch, choice, int, count (an int such as 32k), float, json or text. argparse's mark for
the number of values follows it, if that is not one. Text that has choices takes them in any case,
and with dashes for underscores.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

TABLE_NAME = "releases.tsv"
LATEST = "latest"

Span = range
"""Releases, by their places in the table."""


class Fact(NamedTuple):
    kind: str
    name: str
    detail: str


class ReleaseTable:
    def __init__(self, text: str) -> None:
        head, *self._lines = text.splitlines()
        self.versions = head.split()
        self._places = {version: place for place, version in enumerate([*self.versions, "-"])}
        self._kinds: dict[str, dict[str, list[tuple[str, Span]]]] = {}

    @staticmethod
    def text_of(facts: Mapping[str, Set[Fact]]) -> str:
        """The file that holds these facts of each version."""
        versions = sorted(facts, key=_number)
        lines = [" ".join(versions)]
        for fact in sorted(set().union(*facts.values())):
            for since, until in _runs([fact in facts[version] for version in versions]):
                lines.append("\t".join([*fact, versions[since], [*versions, "-"][until]]))
        return "\n".join(lines) + "\n"

    def facts(self, version: str) -> set[Fact]:
        return {fact for fact, span in map(self._read, self._lines) if self._places[version] in span}

    def of_kind(self, kind: str) -> dict[str, list[tuple[str, Span]]]:
        """Each name's details. A kind is read when it is first needed, so that a check starts fast."""
        if kind not in self._kinds:
            found: dict[str, list[tuple[str, Span]]] = {}
            for fact, span in (self._read(line) for line in self._lines if line.startswith(kind)):
                found.setdefault(fact.name, []).append((fact.detail, span))
            self._kinds[kind] = found
        return self._kinds[kind]

    def places_of(self, version: str | None) -> tuple[Span, bool]:
        """The release that a version is, or else those around it; and whether it is that release."""
        last = len(self.versions) - 1
        if not version or not (number := _number(version)):
            return range(last, last + 1), version is None
        numbers = [_number(each) for each in self.versions]
        first, stop = bisect_left(numbers, number), bisect_right(numbers, number)
        if first < stop and re.fullmatch(r"v?[\d.]+(post\d+)?(\+.*)?", version.strip().lower()):
            return range(first, stop), True
        return range(max(first - 1, 0), min(stop, last) + 1), False

    def is_after_newest(self, version: str | None) -> bool:
        """By a minor release or more."""
        return _number(version or "")[:2] > _number(self.versions[-1])[:2]

    def history(self, spans: Sequence[Span], places: Span) -> str:
        """When something that these releases lack went, or came."""
        if ended := [span.stop for span in spans if span.stop <= places.start]:
            return f"It was removed in {self.versions[max(ended)]}."
        return f"It came in {self.versions[min(span.start for span in spans)]}."

    def _read(self, line: str) -> tuple[Fact, Span]:
        kind, name, detail, since, until = line.split("\t")
        return Fact(kind, name, detail), range(self._places[since], self._places[until])


@cache
def read_table(beside: str) -> ReleaseTable:
    """The one in the folder of an engine's module."""
    return ReleaseTable(Path(beside).with_name(TABLE_NAME).read_text(encoding="utf-8"))


def is_up_to(version: str | None, last: str) -> bool:
    return () < _number(version or "") <= _number(last)


def is_unnumbered(version: str) -> bool:
    """A build from a checkout without tags calls itself 0.1.dev and its count of commits."""
    text = version.strip().lower()
    return text == LATEST or text.startswith(("0.1.dev", "v0.1.dev"))


def _number(version: str) -> tuple[int, ...]:
    """Empty for a version that names no release."""
    found = re.match(r"\s*[vV]?(\d+)\.(\d+)(?:\.(\d+))?", version)
    return tuple(map(int, found.groups("0"))) if found and not is_unnumbered(version) else ()


def _runs(holds: list[bool]) -> Iterator[tuple[int, int]]:
    for is_held, run in groupby(range(len(holds)), key=holds.__getitem__):
        if is_held:
            places = list(run)
            yield places[0], places[-1] + 1
