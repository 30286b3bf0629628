"""Shell text as words and variables. Nothing is run, and no variable of this process is read."""

import ast
import operator
import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import groupby

from kvdash_inference.errors import InputError

MAX_EXPANDED_CHARS = 4096
MAX_ARGUMENT_USES = 16

_OPERATORS = ";<>|&\n"
_QUOTED = r"""'[^']*'|"(?:\\[\s\S]|[^"\\])*\""""
_ARITHMETIC = r"\$\(\(((?:[\w\s${}:+*/%-]|\([\w\s${}+*/%-]{1,100}\)){1,200}+)\)\)"
_ALTERNATIVE = r"\$\{\w+:?\+(?:[^{}'\n]|\{\w+\}){1,200}\}"
_ONE_WORD = rf"""<\w[\w ./-]{{0,60}}(?<! )>|\$\([^()'"\n]{{1,200}}\)|{_ARITHMETIC}|{_ALTERNATIVE}"""
_QUOTED_OR_COMMENT = re.compile(rf"({_QUOTED})|({_ONE_WORD})|(?<!\S)#.*")
_QUOTED_OR_ARRAY = re.compile(rf"""{_QUOTED}|(?<!\S)(\w{{1,64}}\+?=)\(((?:{_QUOTED}|[^()'"]){{0,4096}}+)\)""")
_ARRAY_USE = re.compile(r"\$\{(\w{1,64})\[[@*]\]\}")
_PYTHON_TEXT = re.compile(r"(\bpython[\d.]* (?:- )?)<<-? ?['\"]?(\w+)['\"]?\n(?:.*\n){0,200}?[ \t]*\2$", re.MULTILINE)
_CONTINUATION = re.compile(r"[\\`^][ \t]*\n(?:> )?|(?<=\s)\\(?=\s|$)|\n(?=[ \t]*--?[a-zA-Z])")
_VARIABLE = re.compile(r"\$(?:(\w+)|\((\w+)\)|\{(\w+)(?:(:?[-=+?])((?:[^{}]|\{[^{}]*\})*+))?\})")
_OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
}
# Also as a systemd unit writes it, and as the shell's `${NAME:=default}`.
_ASSIGNMENT = re.compile(
    r"(?:Environment=|(?P<braced>\$\{))?(?P<name>[A-Za-z_]\w*)(?P<how>[:+]?)=(?P<text>.*)(?(braced)\})",
    re.DOTALL,
)
_WITH_DEFAULT = re.compile(r"\$\{[A-Za-z_]\w*:?[-=](?:[\w./:,-]|\$[A-Za-z_]){1,200}\}", re.ASCII)
_EXPANDED = re.compile(
    rf"(\$[A-Za-z_]\w*|\$\{{[A-Za-z_]\w*(?::\?)?\}}|\$\([A-Z_][A-Z0-9_]*\)|{_WITH_DEFAULT.pattern})", re.ASCII
)


class _Defaulted(str):
    """Text that took the default of a variable which the paste does not set."""

    expandable: str


def expandable(text: str) -> str:
    """Expanded text, with any `${NAME:-default}` that gave its default as it was written."""
    return text.expandable if isinstance(text, _Defaulted) else text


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
    text = _QUOTED_OR_COMMENT.sub(_quoted_or_dropped, _PYTHON_TEXT.sub(r"\1", text))
    text = _QUOTED_OR_ARRAY.sub(_array_as_text, text)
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
    quoted, one_word = match[1], (match[2] or "").replace('"', "")
    return f"'{one_word}'" if one_word else quoted or ""


def _array_as_text(match: re.Match[str]) -> str:
    """An array is kept as a variable that holds its items, still quoted."""
    return match[1] + shlex.quote(" " + match[2].replace("\n", " ")) if match[1] else match[0]


def with_arrays(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """`"${ARGS[@]}"` as its items."""
    found: list[str] = []
    uses = 0
    for word in words:
        if (use := _ARRAY_USE.fullmatch(word)) and use[1] in variables and uses < MAX_ARGUMENT_USES:
            found += (item for statement in split_words(variables[use[1]]) for item in statement)
            uses += 1
        else:
            found.append(word)
    return found


def script_of(words: Sequence[str]) -> str:
    """After `sh -c` come the script, its name, and what it passes on as "$@"."""
    if len(words) > 2 and "$@" in words[0]:
        return words[0].replace('"$@"', "$@").replace("$@", shlex.join(words[2:]), MAX_ARGUMENT_USES)
    return " ".join(words)


def assign(word: str, variables: dict[str, str]) -> None:
    assignment = _ASSIGNMENT.fullmatch(word)
    if assignment and not (assignment["braced"] and assignment["name"] in variables):
        earlier = f"${{{assignment['name']}:-}}" if assignment["how"] == "+" else ""
        text = word if assignment["braced"] else earlier + assignment["text"]
        variables[assignment["name"]] = expand(text, variables)


def expand(word: str, variables: Mapping[str, str]) -> str:
    """A variable that the paste does not define stays as written, for an error to name."""
    grown_chars = 0

    def value(match: re.Match[str]) -> str:
        nonlocal grown_chars
        text = _variable(match, variables)
        grown_chars += len(expandable(text))
        if grown_chars > MAX_EXPANDED_CHARS:
            message = f"A variable expands to more than {MAX_EXPANDED_CHARS:,} characters."
            raise InputError(message, field="command")
        return text

    if "$" not in word:
        return word
    text = re.sub(_ARITHMETIC, lambda match: _worked_out(match, variables), _VARIABLE.sub(value, word))
    if "$((" in word:
        return text
    return _defaulted(text, _VARIABLE.sub(lambda match: expandable(_variable(match, variables)), word))


def _defaulted(text: str, written: str) -> str:
    if text == written:
        return text
    defaulted = _Defaulted(text)
    defaulted.expandable = written
    return defaulted


def _variable(match: re.Match[str], variables: Mapping[str, str]) -> str:
    name, how, other = match[1] or match[2] or match[3], match[4] or "?", match[5]
    is_set = bool(variables.get(name)) if how.startswith(":") else name in variables
    if how.endswith("?") or (how.endswith("+") and "$" in variables.get(name, "")):
        return variables.get(name, match[0])
    if how.endswith("+"):
        return expand(other, variables) if is_set else ""
    if is_set:
        return variables[name]
    default = expand(other, variables)
    written = f"${{{name}{how}{default}}}"
    return _defaulted(default, written) if _WITH_DEFAULT.fullmatch(written) else default


def _worked_out(match: re.Match[str], variables: Mapping[str, str]) -> str:
    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATIONS[type(node.op)](value(node.left), value(node.right))
        return int(variables[node.id] if isinstance(node, ast.Name) else ast.unparse(node))

    try:
        return str(value(ast.parse(" ".join(match[1].split()), mode="eval").body))
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return match[0]
