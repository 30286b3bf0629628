"""YAML as people save it, with the line of every key.

Values stay text, for each field's own parser: YAML would make the version 0.20 the number 0.2, and the name `no` false.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml
from charset_normalizer import from_bytes

from kvdash_inference.errors import InputError

MAX_BYTES = 4 << 20
MAX_DEPTH = 24
MAX_VALUES = 1_000_000
_NULLS = ("", "~", "null", "Null", "NULL")
_PASTED = str.maketrans({"\N{NO-BREAK SPACE}": " ", "\N{ZERO WIDTH SPACE}": None, "\N{BYTE ORDER MARK}": None})


class Section(dict[str, Any]):
    """A mapping. `lines` has the line of each key, and its own under None."""

    lines: dict[str | None, int]


def read_document(content: bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise InputError(f"The file is larger than the limit of {MAX_BYTES >> 20} MiB.")
    decoded = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if decoded is None:
        raise InputError("The file is not text. Save it as UTF-8.")
    lines = ["" if line.startswith("```") else line for line in str(decoded).translate(_PASTED).splitlines()]
    try:
        documents = [each for each in _Builder("\n".join(lines)).documents() if each is not None]
    except yaml.MarkedYAMLError as error:
        raise _malformed(error, lines) from error
    except yaml.YAMLError as error:
        raise InputError("The file holds control characters, so it is not YAML. Save it as UTF-8 text.") from error
    if len(documents) != 1:
        raise InputError("The file holds several documents: join them." if documents else "The file is empty.")
    return documents[0]


class _Builder:
    """From events, since a loader would recurse without bound, and copy an alias as often as it is named."""

    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(next(self._events), 0, is_config=False)

    def _value(self, event: Any, depth: int, *, is_config: bool) -> Any:
        first = self._count
        self._count += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _at(event, f"*{event.anchor} names no anchor above it. Put quotes around text that has a *.")
            value, size = self._anchors[str(event.anchor)]
            self._count += size
        elif isinstance(event, yaml.ScalarEvent):
            value = _scalar(event, is_config)
        elif depth >= MAX_DEPTH:
            raise _at(event, f"It is nested more than {MAX_DEPTH} levels deep.")
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1, is_config=is_config) for item in self._children()]
        else:
            value = self._section(event, depth + 1, is_config)
        if self._count > MAX_VALUES:
            raise _at(event, f"The file has more than {MAX_VALUES:,} values.")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._count - first
        return value

    def _section(self, start: Any, depth: int, is_config: bool) -> Section:
        section = Section()
        section.lines = {None: _line(start)}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                raise _at(event, "A key must be a word.")
            key = event.value if is_config else "_".join(event.value.lower().replace("-", " ").split())
            if key in section.lines:
                raise _at(event, f"{key:.64} was given on line {section.lines[key]} already. Keep one.")
            section.lines[key] = _line(event)
            following = next(self._events)
            opens_config = key == "model" and isinstance(following, yaml.MappingStartEvent)
            section[key] = self._value(following, depth, is_config=is_config or opens_config)
        merged = section.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise _at(start, "<< must name a mapping, as in <<: *defaults.")
            section.update({key: value for key, value in other.items() if key not in section})
        return section

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event


def _scalar(event: Any, is_config: bool) -> Any:
    """A model's config has no parser for each field, so its values are typed as in JSON."""
    if event.style:
        return event.value
    if event.value in _NULLS:
        return None
    if is_config:
        with suppress(ValueError):
            return json.loads(event.value.lower() if event.value in ("True", "False") else event.value)
    return event.value[1:-1] if event.value[0] in "“‘„" and event.value[-1] in "”’“" else event.value


def _line(event: Any) -> int:
    return event.start_mark.line + 1


def _at(event: Any, message: str) -> InputError:
    return InputError(f"Line {_line(event)}: {message}")


def _malformed(error: yaml.MarkedYAMLError, lines: list[str]) -> InputError:
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    hints = {"\t": " Indent with spaces, not tabs.", "*": " Put quotes around text that begins with *."}
    hint = next((hint for character, hint in hints.items() if character in lines[index]), "")
    return InputError(f"Line {index + 1}: this is not valid YAML ({error.problem}).{hint}")
