"""YAML from a user, within limits of size and depth, and with the line of every key.

Values stay text, for each field's own parser: YAML would make the version 0.20 the number 0.2, and
the name `no` false. No message quotes a value, which may be a secret.
"""

from collections.abc import Iterator
from typing import Any

import yaml

from kvdash_inference.errors import InputError
from kvdash_inference.parsing.errors import LineError

KeyPath = tuple[str, ...]
"""The keys that lead to a value."""

# A long text counts as several values, since an alias can repeat it.
_CHARACTERS_A_VALUE = 64


class Section(dict[str, Any]):
    """A mapping. `lines` has the line of each key, and its own under None."""

    lines: dict[str | None, int]


class YamlReader:
    """Builds from events, since a loader would recurse without bound, and copy every alias.

    A kind of file with rules of its own overrides `key`, `plain_value` and `finished`.
    """

    def __init__(self, text: str, *, max_values: int, max_depth: int) -> None:
        self._text, self._max_values, self._max_depth = text, max_values, max_depth
        self._events = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def documents(self) -> list[Any]:
        try:
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            return [self._value(next(self._events), (), 0) for _ in starts]
        except yaml.MarkedYAMLError as error:
            raise self._malformed(error) from None
        except (yaml.YAMLError, UnicodeError):
            message = "This holds control characters, so it is not YAML. Save it as UTF-8 text."
            raise InputError(message) from None

    def key(self, text: str, line: int, section: Section, path: KeyPath) -> str:
        """The key under which `section` holds the next value. Of repeated keys, the last wins."""
        return text

    def plain_value(self, text: str, path: KeyPath) -> Any:
        """What a value without quotes stands for."""
        return text

    def finished(self, value: Any, event: Any) -> Any:
        """What stands for a value that has been read whole. `event` began it, or is its alias."""
        return value

    def _value(self, event: Any, path: KeyPath, depth: int) -> Any:
        first = self._count
        self._count += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                message = "A * names no anchor above it. Put quotes around text that has a *."
                raise LineError(_line(event), message)
            value, size = self._anchors[str(event.anchor)]
            self._count += size
        elif isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else self.plain_value(event.value, path)
            self._count += len(event.value) // _CHARACTERS_A_VALUE
        elif depth >= self._max_depth:
            message = f"The YAML is nested more than {self._max_depth} levels deep."
            raise LineError(_line(event), message)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, path, depth + 1) for item in self._children()]
        else:
            value = self._section(event, path, depth + 1)
        if self._count > self._max_values:
            raise LineError(_line(event), f"The YAML has more than {self._max_values:,} values.")
        value = self.finished(value, event)
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = value, self._count - first
        return value

    def _section(self, start: Any, path: KeyPath, depth: int) -> Section:
        section = Section()
        section.lines = {None: _line(start)}
        for event in self._children():
            if not isinstance(event, yaml.ScalarEvent):
                message = "A key in YAML must be a word. If this is a template, fill it in first."
                raise LineError(_line(event), message)
            key = self.key(event.value, _line(event), section, path)
            section.lines[key] = _line(event)
            section[key] = self._value(next(self._events), (*path, key), depth)
        merged = section.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise LineError(_line(start), "<< must name a mapping, as in <<: *defaults.")
            section.update({key: value for key, value in other.items() if key not in section})
        return section

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _malformed(self, error: yaml.MarkedYAMLError) -> LineError:
        lines = self._text.splitlines()
        index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        hints = {"\t": "Indent with spaces, not tabs.", "*": "Put quotes around text that begins with *."}
        fitting = (hint for character, hint in hints.items() if character in lines[index])
        hint = next(fitting, "Check its indents and quotes.")
        return LineError(index + 1, f"this is not valid YAML ({error.problem}). {hint}")


def _line(event: Any) -> int:
    return event.start_mark.line + 1
