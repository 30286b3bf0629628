"""A manifest's values, each with its place in the file.

A reader asks for what it expects, and gets an empty value where the file has something else.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from kvdash_inference.parsing.errors import LineError
from kvdash_inference.parsing.text import decode

_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.file else f"line {self.line}"


@dataclass(frozen=True)
class Source:
    """One file. Its text may hold secrets, and is never stored."""

    name: str
    text: str

    @classmethod
    def of(cls, name: str, content: bytes | str) -> "Source":
        text = decode(content) if isinstance(content, bytes) else content
        return cls(printable(name), re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(end.end() for end in re.finditer("\n", self.text))]

    def line_at(self, offset: int) -> int:
        return bisect_right(self.line_starts, offset)


class Extent(NamedTuple):
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def place(self) -> Place:
        return Place(self.source.name, self.source.line_at(self.start))

    @property
    def lead(self) -> str:
        """What stands before it on its line."""
        return self.source.text[self.source.line_starts[self.place.line - 1] : self.start]

    def part(self, start: int, end: int) -> "Extent":
        return Extent(self.source, self.start + start, self.start + end)


class Scalar(str):
    """Text from a file. Its extent has its quotes, and the variables that were filled in."""

    extent: Extent | None = None

    @classmethod
    def at(cls, text: str, extent: Extent | None) -> "Scalar":
        scalar = cls(text)
        scalar.extent = extent
        return scalar


class CommandLine(Scalar):
    """Several words in one text, to be split as a shell would."""


class Items(list[Any]):
    extent: Extent | None = None
    """To the end of its last value."""
    is_flow = False


class Block(dict[str, Any]):
    extent: Extent | None = None
    """To the end of its last value."""
    is_flow = False
    parent: "Key | None" = None
    """For a block that the file lacks, where it would be."""

    def block(self, *keys: str) -> "Block":
        found = self
        for key in keys:
            if not isinstance(inner := found.get(key), Block):
                inner = Block()
                inner.parent = Key(found, key)
            found = inner
        return found

    def blocks(self, key: str) -> list["Block"]:
        items = self.get(key)
        return [item for item in items if isinstance(item, Block)] if isinstance(items, list) else []

    def text(self, key: str) -> str:
        value = self.get(key)
        return value if isinstance(value, str) else ""

    def texts(self, key: str) -> list[str]:
        """A list's items. One that is no text stands as a template, so that it is not overlooked."""
        items = self.get(key)
        if not isinstance(items, list):
            return [items] if isinstance(items, str) else []
        return [item if isinstance(item, str) else "{{}}" for item in items if item is not None]

    def text_items(self) -> dict[str, str]:
        return {key: value for key, value in self.items() if isinstance(value, str)}

    def count(self, key: str, default: int) -> int:
        return default if self.get(key) is None else whole_number(self.text(key), key)

    def is_on(self, key: str, default: bool = False) -> bool:
        word = self.text(key).lower()
        return word in _TRUE or (default and word not in _FALSE)


class Key(NamedTuple):
    """Where a value is, or would be."""

    block: Block
    name: str


def printable(name: str) -> str:
    """A name is shown on terminals, where other characters could do more than be read."""
    return "".join(char if char.isprintable() else " " for char in name).strip()


def extent_of(node: object) -> Extent | None:
    """None for what a format has made up, and for an object that came from no file."""
    return getattr(node, "extent", None)


def place_of(*nodes: object) -> Place | None:
    """That of the first that has one."""
    return next((extent.place for extent in map(extent_of, nodes) if extent), None)


def part_of(whole: str, part: str) -> Scalar:
    """The last `part` in a scalar, with its own extent."""
    extent = extent_of(whole)
    start = extent.text.rfind(part) if extent else -1
    return Scalar.at(part, extent.part(start, start + len(part)) if extent and start >= 0 else None)


def is_whole_number(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,6}(\.0)?", text.strip()))


def whole_number(text: str, name: str) -> int:
    if not is_whole_number(text):
        place = place_of(text)
        raise LineError(place.line if place else 1, f"{name} must be a whole number.")
    return int(float(text))


def merged(blocks: Sequence[Block]) -> Block:
    """Each over the one before. Items that have a name, as containers do, are merged by it."""
    if len(blocks) == 1:
        return blocks[0]
    result = Block()
    result.extent, result.is_flow = blocks[-1].extent, blocks[-1].is_flow
    for key in dict.fromkeys(key for block in blocks for key in block):
        values = [block[key] for block in blocks if key in block]
        items = [item for block in blocks for item in block.blocks(key)]
        if all(isinstance(value, Block) for value in values):
            result[key] = merged(values)
        elif len(values) > 1 and items and all(item.text("name") for item in items):
            named: dict[str, list[Block]] = {}
            for item in items:
                named.setdefault(item.text("name"), []).append(item)
            result[key] = Items(map(merged, named.values()))
        else:
            result[key] = values[-1]
    return result


def as_node(value: object) -> Any:
    """An object from an API, as if it had been read from a file."""
    if isinstance(value, dict):
        return Block({str(key): as_node(item) for key, item in value.items()})
    if isinstance(value, list):
        return Items(map(as_node, value))
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)
