"""Which statements of a script run, as far as its variables tell."""

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kvdash_inference.commands.shell import expand, split_words
from kvdash_inference.errors import InputError

MAX_BLOCK_DEPTH = 32

_OPENING, _CLOSING = ("if", "case", "for", "while", "until"), ("fi", "esac", "done")
_GUARDED = re.compile(r"^[ \t]*(\[\[? [^][\n]{1,200} \]\]?) (&&|\|\|) ((?:export )?\w+\+?=.*[^\\\n])$", re.MULTILINE)
_UNSET = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_COMPARISONS = {
    **dict.fromkeys(("=", "==", "-eq"), operator.eq),
    **dict.fromkeys(("!=", "-ne"), operator.ne),
    **{f"-{name}": getattr(operator, name) for name in ("gt", "ge", "lt", "le")},
}


@dataclass
class _Branch:
    runs: bool | None
    """None where that cannot be told."""
    before: dict[str, str]
    earlier_ran: bool | None = False
    is_in_test: bool = False


def run_statements(text: str, variables: dict[str, str]) -> Iterator[Sequence[str]]:
    """The caller assigns to `variables`. What a branch that may not run assigned is unknown after it."""
    branches: list[_Branch] = []
    text = _GUARDED.sub(lambda line: f"if {'! ' * (line[2] == '||')}{line[1]}; then {line[3]}\nfi", text)
    for words in split_words(text):
        first = words[0]
        if first in _OPENING:
            if len(branches) == MAX_BLOCK_DEPTH:
                raise InputError(f"The script nests more than {MAX_BLOCK_DEPTH} blocks.", field="command")
            runs = _holds(words[1:], variables) if first == "if" else None
            branches.append(_Branch(runs, dict(variables), is_in_test=first == "if"))
        elif branches and first in _CLOSING:
            _forget(branches.pop(), variables)
        elif branches and first in ("elif", "else"):
            branches[-1] = _next_branch(branches[-1], words, variables)
        elif branches and branches[-1].is_in_test:
            # A further statement before `then` is a part of the test.
            branches[-1].runs = branches[-1].runs if first == "then" else None
            branches[-1].is_in_test = first != "then"
        if all(branch.runs is not False for branch in branches):
            yield words[1:] if first in ("then", "else", "do") else words


def _next_branch(last: _Branch, words: Sequence[str], variables: dict[str, str]) -> _Branch:
    _forget(last, variables)
    earlier = (last.earlier_ran, last.runs)
    earlier_ran = True if True in earlier else None if None in earlier else False
    runs = _holds(words[1:], variables) if words[0] == "elif" else True
    if earlier_ran is not False and runs is not False:
        runs = False if earlier_ran else None
    return _Branch(runs, dict(variables), earlier_ran, is_in_test=words[0] == "elif")


def _forget(branch: _Branch, variables: dict[str, str]) -> None:
    if branch.runs is None:
        variables |= {name: f"${{{name}}}" for name, text in variables.items() if branch.before.get(name) != text}


def _holds(words: Sequence[str], variables: dict[str, str]) -> bool | None:
    """Of a test that compares text or numbers. To a shell, a variable that is not set is empty."""
    words = [word for word in words if word not in ("[", "[[", "]", "]]", "test")]
    if words and words[0] == "!":
        holds = _holds(words[1:], variables) if "!" not in words[1:] else None
        return None if holds is None else not holds
    unset = {found[1] or found[2] for word in words for found in _UNSET.finditer(word)} - variables.keys()
    values = [expand(word, dict.fromkeys(filter(str.isidentifier, unset), "") | variables) for word in words]
    if any("$" in value or "*" in value for value in values):
        return None
    match values:
        case ["-n" | "-z" as test, text]:
            return bool(text) == (test == "-n")
        case [left, "=" | "==" | "!=" as test, right]:
            return _COMPARISONS[test](left, right)
        case [left, test, right] if test in _COMPARISONS and re.fullmatch(r"[0-9]{1,9} [0-9]{1,9}", f"{left} {right}"):
            return _COMPARISONS[test](int(left), int(right))
    return None
