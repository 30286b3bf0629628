"""Shell text as words and variables. Nothing is run, and no variable of this process is read."""

import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import groupby

from kvdash_inference.errors import InputError

MAX_EXPANDED_CHARS = 4096
MAX_ARRAY_USES = 16

_OPERATORS = ";<>|&\n"
_QUOTED_OR_COMMENT = re.compile(
    r"""('[^']*'|"(?:\\.|[^"\\])*")|(<\w[\w ./-]{0,60}(?<! )>|\$\([^()'"\n]{1,200}\))|(?<!\S)#.*"""
)
_ARRAY = re.compile(r"(?<!\S)(\w{1,64})=\(([^()]{0,4096})\)")
_CONTINUATION = re.compile(r"[\\`^][ \t]*\n(?:> )?|(?<=\s)\\(?=\s|$)|\n(?=[ \t]*--?[a-zA-Z])")
_VARIABLE = re.compile(r"\$(?:(\w+)|\((\w+)\)|\{(\w+)(?::?[-=]([^{}]*))?\})")
# Also as a systemd unit writes it, and as the shell's `${NAME:=default}`.
_ASSIGNMENT = re.compile(
    r"(?:Environment=|(?P<braced>\$\{))?(?P<name>[A-Za-z_]\w*):?=(?P<text>.*)(?(braced)\})", re.DOTALL
)
_EXPANDED = re.compile(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*(?::\?)?\}|\$\([A-Z_][A-Z0-9_]*\))", re.ASCII)


def quote(word: str) -> str:
    """For a shell, which then expands the word's variables and a leading `~/`, and nothing else."""
    word = "".join(char if char.isprintable() else " " for char in word)
    home = "~/" if word.startswith("~/") else ""
    pieces = _EXPANDED.split(word.removeprefix(home))
    # To a shell, the $(NAME) of Kubernetes would be a command.
    pieces[1::2] = [f'"{variable.replace("(", "{").replace(")", "}")}"' for variable in pieces[1::2]]
    pieces[::2] = [shlex.quote(text) if text else "" for text in pieces[::2]]
    return home + "".join(pieces) or "''"


def split_words(text: str) -> list[list[str]]:
    """The words of each statement. A line that opens with a flag continues the one before."""
    # <your key> and $(a | b) are one word each. As operators, they would hide later flags.
    text = _QUOTED_OR_COMMENT.sub(_quoted_or_dropped, text)
    text = _with_arrays_expanded(text)
    text = re.sub(r"\s\d>", " >", _CONTINUATION.sub(" ", text))
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        runs = groupby(lexer, key=lambda word: bool(word) and not word.strip(_OPERATORS))
        return [list(words) for is_operator, words in runs if not is_operator]
    except ValueError as error:
        message = "The command has a quote that never closes. Paste all of it."
        raise InputError(message, field="command") from error


def _quoted_or_dropped(match: re.Match[str]) -> str:
    quoted, one_word = match.groups()
    return f"'{one_word}'" if one_word else quoted or ""


def _with_arrays_expanded(text: str) -> str:
    arrays = {name: items.replace("\n", " ") for name, items in _ARRAY.findall(text)}
    used = re.compile(r'("?)\$\{(\w{1,64})\[[@*]\]\}\1')
    text = _ARRAY.sub("", text)
    return used.sub(lambda use: arrays.get(use[2], use[0]), text, count=MAX_ARRAY_USES)


def script_of(words: Sequence[str]) -> str:
    """After `sh -c` come the script, its name, and what it passes on as "$@"."""
    if len(words) > 2 and "$@" in words[0]:
        return words[0].replace('"$@"', "$@").replace("$@", shlex.join(words[2:]), MAX_ARRAY_USES)
    return " ".join(words)


def assign(word: str, variables: dict[str, str]) -> None:
    assignment = _ASSIGNMENT.fullmatch(word)
    if assignment and not (assignment["braced"] and assignment["name"] in variables):
        variables[assignment["name"]] = expand(assignment["text"], variables)


def expand(word: str, variables: Mapping[str, str]) -> str:
    """A variable that the paste does not define stays as written, for an error to name."""
    grown_chars = 0

    def value(match: re.Match[str]) -> str:
        nonlocal grown_chars
        name, default = match[1] or match[2] or match[3], match[4]
        text = variables.get(name, match[0] if default is None else default)
        grown_chars += len(text)
        if grown_chars > MAX_EXPANDED_CHARS:
            message = f"A variable expands to more than {MAX_EXPANDED_CHARS:,} characters."
            raise InputError(message, field="command")
        return text

    return _VARIABLE.sub(value, word)
