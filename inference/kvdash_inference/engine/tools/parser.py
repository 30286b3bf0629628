"""Splits an answer into its text and its tool calls, as it is written.

The readers are generators, which yield when they need more text. The grammar has already held the
answer to its format, so they skip the markup and do not check it.
"""

import re
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from kvdash_inference.engine.tools.choice import NAME_CHARACTER, AllowedCalls, Function
from kvdash_inference.engine.tools.formats import PARAMETER_NAME_END, PARAMETER_START, json_text
from kvdash_inference.engine.tools.parameter_tags import TaggedParameters

T = TypeVar("T")
Reader = Generator[None, None, T]

_NAME = re.compile(f"{NAME_CHARACTER}*")
_JSON_STRUCTURE = re.compile(r'\\.|[{}"]')


@dataclass
class CallDelta:
    index: int
    name: str | None
    """Only the first delta of a call has it."""
    arguments: str = ""


@dataclass
class Delta:
    content: str = ""
    calls: list[CallDelta] = field(default_factory=list)


class CallParser:
    def __init__(self, allowed: AllowedCalls) -> None:
        self._allowed = allowed
        self._text = ""
        self._delta = Delta()
        self._call_count = 0
        self._is_in_content = True
        self.ends_with_whole_call = False
        self._reader = self._read()

    def feed(self, text: str, *, is_last: bool = False) -> Delta:
        """What this text settles. The deltas join to the same, however the text is cut."""
        self._text += text
        next(self._reader)
        if is_last and self._is_in_content:
            self._delta.content += self._take(len(self._text))
        delta, self._delta = self._delta, Delta()
        return delta

    def _read(self) -> Reader[None]:
        style = self._allowed.format
        functions = {function.name: function for function in self._allowed.functions}
        if not style.marker:
            heads = (head for function in functions.values() for head in self._allowed.heads(function))
            yield from self._content_unless_it_begins(heads)
            yield from self._through('"name": "')
        else:
            if self._allowed.answer and not self._allowed.is_required:
                yield from self._content_unless_it_begins([style.marker])
            yield from self._content_before(style.marker)
            yield from self._through(style.before_name)
        while True:
            self.ends_with_whole_call = False
            name = yield from self._name()
            self._delta.calls.append(CallDelta(self._call_count, name))
            self._call_count += 1
            yield from self._tagged_arguments(functions[name]) if style.has_parameter_tags else self._json_arguments()
            self.ends_with_whole_call = True
            yield from self._through(style.before_name)

    def _content_unless_it_begins(self, heads: Iterable[str]) -> Reader[None]:
        possible = tuple(heads)
        while not self._text.startswith(possible):
            possible = tuple(head for head in possible if head.startswith(self._text))
            if not possible:
                self._delta.content += self._take(len(self._text))
            yield
        self._is_in_content = False

    def _content_before(self, marker: str) -> Reader[None]:
        """What may begin the marker is held back, and so is the white space before that."""
        while (found := self._text.find(marker)) < 0:
            held = next(size for size in reversed(range(len(marker))) if self._text.endswith(marker[:size]))
            self._delta.content += self._take(len(self._text[: len(self._text) - held].rstrip()))
            yield
        self._delta.content += self._take(found).rstrip()
        self._is_in_content = False

    def _name(self) -> Reader[str]:
        while (match := _NAME.match(self._text)) and match.end() == len(self._text):
            yield
        assert match
        return self._take(match.end())

    def _json_arguments(self) -> Reader[None]:
        yield from self._through("{")
        self._add_arguments("{")
        depth, is_in_string = 1, False
        while True:
            scanned = 0
            for match in _JSON_STRUCTURE.finditer(self._text):
                scanned = match.end()
                is_in_string ^= match[0] == '"'
                depth += 0 if is_in_string else {"{": 1, "}": -1}.get(match[0], 0)
                if not depth:
                    return self._add_arguments(self._take(scanned))
            is_in_escape = self._text[scanned:].endswith("\\")
            self._add_arguments(self._take(len(self._text) - is_in_escape))
            yield

    def _tagged_arguments(self, function: Function) -> Reader[None]:
        parameters = TaggedParameters(function, is_enforced=self._allowed.enforces(function))
        self._add_arguments("{")
        comma = ""
        while True:
            yield from self._through("\n")
            while len(self._text) < len("</"):
                yield
            if self._text.startswith("</"):
                return self._add_arguments("}")
            yield from self._through(PARAMETER_START)
            name = yield from self._through(PARAMETER_NAME_END)
            written = yield from self._through(parameters.end_of(name))
            self._add_arguments(f"{comma}{json_text(name)}: {parameters.to_json(name, written)}")
            comma = ", "

    def _through(self, end: str) -> Reader[str]:
        """Reads past `end`, and gives what came before it."""
        searched = 0
        while (found := self._text.find(end, searched)) < 0:
            searched = max(0, len(self._text) - len(end))
            yield
        return self._take(found + len(end))[:found]

    def _take(self, characters: int) -> str:
        taken, self._text = self._text[:characters], self._text[characters:]
        return taken

    def _add_arguments(self, text: str) -> None:
        if text and not self._delta.calls:
            self._delta.calls.append(CallDelta(self._call_count - 1, None))
        if text:
            self._delta.calls[-1].arguments += text
