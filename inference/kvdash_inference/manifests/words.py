"""Where a start's flags and their values are written in the file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from kvdash_inference.commands.arguments import flag_name
from kvdash_inference.commands.invocations import holds_flags
from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.manifests.nodes import Extent, extent_of
from kvdash_inference.manifests.starts import Start

_WORD = re.compile(r"""\A[|>].*|(?<!\S)#.*|((?:\$\{[^{}\n]*\}|\$\(\([^()\n]*\)\)|\$\(\w+\)|[^\s"'\\;()&|])+)""")
_VARIABLE = re.compile(r"\$?\$(?:(\w+)|\((\w+)\)|\{(\w+)(?::?[-=]([^{}]*))?\})")
_MOST_HOPS = 4


class Word(NamedTuple):
    text: str
    extent: Extent | None
    """None for one that the format makes up."""
    item: Extent | None = None
    """The whole value, with its quotes, if this word is all of it."""

    def tail(self, start: int, end: int | None = None) -> "Word":
        end = len(self.text) if end is None else end
        return Word(self.text[start:end], self.extent and self.extent.part(start, end))


class WrittenFlag(NamedTuple):
    name: str
    word: Word
    values: Sequence[Word]
    """The words up to the next flag, or what follows its `=`."""

    @property
    def is_joined(self) -> bool:
        return "=" in self.word.text


class WrittenCommand:
    def __init__(self, start: Start, syntax: Syntax) -> None:
        self._variables: Mapping[str, str] = {**start.container.environment, **start.container.outer_variables}
        self._syntax = syntax
        self.words = [word for text in start.texts for word in self._spliced(text)]
        given = {word.partition("=")[0] for word in start.invocation.arguments}
        self.flags = [flag for flag in self._flags() if flag.word.text.partition("=")[0] in given]

    def of_setting(self, setting: str) -> list[WrittenFlag]:
        settings = self._syntax.settings_by_flag
        return [flag for flag in self.flags if flag.name in settings and settings[flag.name][0] == setting]

    def origin(self, value: Word) -> Word:
        """Follows a variable to where it gets its value, unless another flag has that too."""
        if sum(each.text == value.text for flag in self.flags for each in flag.values) > 1:
            return value
        for _ in range(_MOST_HOPS):
            if not (variable := _VARIABLE.fullmatch(value.text)):
                break
            name = variable[1] or variable[2] or variable[3]
            assigned = self._assigned(name, value) or next(_words(self._variables.get(name, "")), None)
            if assigned and assigned.extent and assigned != value:
                value = assigned
            elif variable[4]:
                return value.tail(*variable.span(4))
        return value

    def _assigned(self, name: str, used: Word) -> Word | None:
        for word, following in reversed(list(zip(self.words, [*self.words[1:], used], strict=False))):
            if word.text.startswith(f"{name}="):
                value = following if word.text.endswith("=") else word.tail(len(name) + 1)
                return value if value != used else None
        return None

    def _spliced(self, text: str) -> Iterator[Word]:
        """A variable that holds flags stands for them."""
        for word in _words(text):
            variable = _VARIABLE.fullmatch(word.text)
            held = self._variables.get(variable[1] or variable[2] or variable[3], "") if variable else ""
            yield from _words(held) if holds_flags(held) else [word]

    def _flags(self) -> Iterator[WrittenFlag]:
        for index, word in enumerate(self.words):
            if word.text.startswith("-") and (name := flag_name(word.text, self._syntax)):
                option = self._syntax.option(name)
                if "=" in word.text.rstrip("="):
                    yield WrittenFlag(name, word, [word.tail(word.text.index("=") + 1)])
                else:
                    yield WrittenFlag(name, word, self._values_after(index, option.nargs if option else 1))

    def _values_after(self, index: int, nargs: int | str) -> list[Word]:
        if isinstance(nargs, int):
            return self.words[index + 1 : index + 1 + nargs]
        return list(takewhile(lambda word: not word.text.startswith("-"), self.words[index + 1 :]))


def _words(text: str) -> Iterator[Word]:
    extent = extent_of(text)
    found = [match for match in _WORD.finditer(extent.text if extent else text) if match[1]]
    for match in found:
        yield Word(match[1], extent and extent.part(*match.span(1)), extent if len(found) == 1 else None)
