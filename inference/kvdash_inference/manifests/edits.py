"""Changes to a file's text that keep its layout and its comments."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kvdash_inference.manifests.nodes import Block, Extent, Items, Key, Source, extent_of

_PLAIN = re.compile(r"(--)?[A-Za-z][\w./=-]*")


class NoEdit(Exception):
    """The file has no place for this change."""


class TextEdit(NamedTuple):
    """Only the words that change, since the rest of their line may be a secret."""

    file: str
    line: int
    column: int
    """Both count from 1."""
    old: str
    new: str
    subject: str = ""
    """What the old text is the value of."""

    @property
    def summary(self) -> str:
        old, new = (" ".join(each.strip(" \n,\\").split()) for each in (self.old, self.new))
        if self.subject:
            return f"change {self.subject} from {old} to {new}"
        if old:
            return f"change {old} to {new}" if new else f"remove {old}"
        return f"add a line below: {new}" if self.new.startswith("\n") else f"add {new}"

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"summary": self.summary}


def applied(source: Source, edits: Iterable[TextEdit]) -> Source:
    """Edits at one place keep their order."""
    pieces, done = [], 0
    for edit in sorted((each for each in edits if each.file == source.name), key=lambda each: each[1:3]):
        start = source.line_starts[edit.line - 1] + edit.column - 1
        if start < done:
            raise NoEdit
        pieces += [source.text[done:start], edit.new]
        done = start + len(edit.old)
    return Source(source.name, "".join([*pieces, source.text[done:]]))


def in_order(edits: Iterable[TextEdit]) -> tuple[TextEdit, ...]:
    """Each once. What is added where an item is taken out of a `[list]` takes its place, and needs no comma."""
    ordered: list[TextEdit] = []
    for edit in sorted(dict.fromkeys(edits), key=lambda each: (*each[:3], bool(each.old))):
        last = ordered[-1] if ordered else None
        if last and not last.new and edit[:4] == (last.file, last.line, last.column + len(last.old), ""):
            ordered[-1] = last._replace(new=edit.new.removeprefix(", "))
        elif last and not last.old and not edit.subject and edit[:3] == last[:3]:
            # As two edits at one place, they would be right in one order only.
            ordered[-1] = edit._replace(new=last.new + edit.new)
        else:
            ordered.append(edit)
    return tuple(ordered)


def replacement(extent: Extent | None, new: str, subject: str = "") -> TextEdit:
    if extent is None:
        raise NoEdit
    return TextEdit(*extent.place, len(extent.lead) + 1, extent.text, new, subject)


def unquoted(extent: Extent | None) -> Extent | None:
    return extent.part(1, len(extent.text) - 1) if extent and extent.text[:1] in ("'", '"') else extent


def set_keys(values: Iterable[tuple[Key, object]]) -> list[TextEdit]:
    """None takes a key out. A block that the file lacks is made once, for all its keys."""
    edits, added = [], dict[int, tuple[Block, dict[str, Any]]]()
    for (block, name), value in values:
        if name in block:
            written = extent_of(block[name])
            edits.append(_without_key(written) if value is None else replacement(unquoted(written), _yaml(value), name))
        elif value is not None:
            path = [name]
            while block.parent:
                block, name = block.parent
                path.insert(0, name)
            inner = added.setdefault(id(block), (block, {}))[1]
            for name in path[:-1]:
                inner = inner.setdefault(name, {})
            inner[path[-1]] = value
    return edits + [_with_keys(block, keys) for block, keys in added.values()]


def appended(last: Extent, words: Sequence[str]) -> TextEdit:
    """After the item `last` of a list."""
    if re.fullmatch(r" *- +", last.lead):
        quote = json.dumps if last.text.startswith('"') else _yaml
        return replacement(_line_end(last), "".join(f"\n{last.lead}{quote(word)}" for word in words))
    end = len(last.text)
    return replacement(last.part(end, end), "".join(f", {json.dumps(word)}" for word in words))


def appended_to(items: Items, words: Sequence[str]) -> TextEdit:
    if items and (last := extent_of(items[-1])):
        return appended(last, words)
    return replacement(items.extent and items.extent.part(1, 1), ", ".join(map(json.dumps, words)))


def removal(extent: Extent) -> TextEdit:
    """With its line if it is alone there, or else with the comma or the spaces after it."""
    rest = extent.source.text[extent.end : _line_end(extent).start]
    if re.fullmatch(r" *(- +)?", extent.lead) and re.fullmatch(r"[ ,\\]*", rest):
        is_last = not rest.strip() and extent.source.text[: extent.start].endswith(f" \\\n{extent.lead}")
        before = len(extent.lead) + (3 if is_last else 1)
        return replacement(extent.part(-before, len(extent.text) + len(rest)), "")
    return replacement(extent.part(0, len(extent.text) + len(rest) - len(rest.lstrip(", "))), "")


def _without_key(value: Extent | None) -> TextEdit:
    key = re.search(r"""["']?[\w-]+["']?: +$""", value.lead) if value else None
    if not (value and key):
        raise NoEdit
    return removal(value.part(-len(key[0]), len(value.text)))


def _with_keys(block: Block, keys: dict[str, Any]) -> TextEdit:
    if block.extent is None or keys.keys() & block.keys():
        raise NoEdit
    if block.is_flow:
        return replacement(block.extent.part(1, 1), json.dumps(keys)[1:-1] + ", " * bool(block))
    indent = len(block.extent.lead)
    if anchored := re.match(r"&\S+.*\n( *)", block.extent.text):
        indent = len(anchored[1])
    return replacement(_line_end(block.extent), _lines(keys, " " * indent))


def _lines(keys: dict[str, Any], indent: str) -> str:
    text = ""
    for name, value in keys.items():
        inner = _lines(value, f"{indent}  ") if isinstance(value, dict) else f" {_yaml(value)}"
        text += f"\n{indent}{name}:{inner}"
    return text


def _line_end(extent: Extent) -> Extent:
    """Of the last line that has any of it."""
    text = extent.source.text
    end = text.find("\n", extent.start + len(extent.text.rstrip()))
    end = len(text) if end < 0 else end
    return Extent(extent.source, end, end)


def _yaml(value: object) -> str:
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else json.dumps(value)
