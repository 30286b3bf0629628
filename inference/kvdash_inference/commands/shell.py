"""Finds vLLM's arguments in shell text. Nothing is run, and no variable of this process is read."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from kvdash_inference.errors import InputError

MAX_NESTED_SHELLS = 4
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
_PROGRAM = re.compile(r"(?:.*/|ExecStart=|!)?vllm(?:@[\w.]+)?")
_SHELL = re.compile(r"(?:.*/)?(?:ba|z|da)?sh")
_CONTAINER_TOOLS = {"docker", "podman", "nerdctl", "container", "apptainer", "singularity"}
_CONTAINER_SWITCH = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|replace|quiet|publish-all|no-healthcheck|nv)"
)


@dataclass(frozen=True)
class Invocation:
    """The words that vLLM's own parser would get, and what surrounds them."""

    arguments: Sequence[str]
    environment: Mapping[str, str]
    image: str | None = None


def split_words(text: str) -> list[list[str]]:
    """The words of each statement. Lines that lost their backslash still continue when they open with a flag."""
    # <your key> and $(a | b) are one word each. Read as operators, they would hide the flags after them.
    text = _QUOTED_OR_COMMENT.sub(lambda match: match[1] or (f"'{match[2]}'" if match[2] else ""), text)
    text = _with_arrays_expanded(text)
    text = re.sub(r"\s\d>", " >", _CONTINUATION.sub(" ", text))
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    try:
        runs = groupby(lexer, key=lambda word: bool(word) and not word.strip(_OPERATORS))
        return [list(words) for is_operator, words in runs if not is_operator]
    except ValueError as error:
        raise InputError("The command has a quote that never closes. Paste all of it.", field="command") from error


def _with_arrays_expanded(text: str) -> str:
    arrays = {name: items.replace("\n", " ") for name, items in _ARRAY.findall(text)}
    used = re.compile(r'("?)\$\{(\w{1,64})\[[@*]\]\}\1')
    return used.sub(lambda use: arrays.get(use[2], use[0]), _ARRAY.sub("", text), count=MAX_ARRAY_USES)


def invocations_in_script(text: str, environment: Mapping[str, str], depth: int = 0) -> Iterator[Invocation]:
    if depth > MAX_NESTED_SHELLS:
        raise InputError(f"The command nests more than {MAX_NESTED_SHELLS} shells.", field="command")
    variables = dict(environment)
    for words in split_words(text):
        yield from invocations_in_words(words, variables, depth)


def invocations_in_words(words: Sequence[str], variables: dict[str, str], depth: int = 0) -> Iterator[Invocation]:
    """Walks past `sudo`, `nohup`, assignments (which it adds to `variables`) and wrappers, to where vLLM starts."""
    for index, word in enumerate(words):
        following = words[index + 1] if index + 1 < len(words) else ""
        if following == "serve" and _PROGRAM.fullmatch(word):
            yield invocation(words[index + 2 :], variables)
        elif word.startswith("vllm.entrypoints."):
            yield invocation(words[index + 1 + (following == "serve") :], variables)
        elif word.rpartition("/")[2] in _CONTAINER_TOOLS and following in ("run", "create"):
            yield from _container_run(words[index + 2 :], variables, depth)
        elif _SHELL.fullmatch(word) and re.fullmatch(r"-[a-z]*c[a-z]*", following):
            yield from invocations_in_script(_script(words[index + 2 :]), variables, depth + 1)
        else:
            _assign(word, variables)
            continue
        return


def _script(words: Sequence[str]) -> str:
    """After `sh -c` come the script, its name, and what it passes on as "$@"."""
    if len(words) > 2 and "$@" in words[0]:
        return words[0].replace('"$@"', "$@").replace("$@", shlex.join(words[2:]), MAX_ARRAY_USES)
    return " ".join(words)


def _assign(word: str, variables: dict[str, str]) -> None:
    assignment = _ASSIGNMENT.fullmatch(word)
    if assignment and not (assignment["braced"] and assignment["name"] in variables):
        variables[assignment["name"]] = _expand(assignment["text"], variables)


def invocations_in_container(
    image: str | None, words: Sequence[str], variables: dict[str, str], depth: int = 0
) -> list[Invocation]:
    """vLLM's image has `vllm serve` as its entry point, so its words may be bare arguments."""
    if depth > MAX_NESTED_SHELLS:
        raise InputError(f"The command nests more than {MAX_NESTED_SHELLS} containers.", field="command")
    image = image and _expand(image, variables)
    found = list(invocations_in_words(words, variables, depth + 1))
    bare = words[1:] if words and words[0] == "serve" else words
    if not found and _are_arguments(bare, image):
        found = [invocation(bare, variables)]
    return [replace(each, image=image) for each in found]


def invocation(words: Sequence[str], variables: Mapping[str, str]) -> Invocation:
    arguments = []
    for word in words:
        expanded = _expand(word, variables)
        holds_flags = word.startswith("$") and expanded.startswith("--")
        arguments += expanded.split() if holds_flags else [expanded]
    return Invocation([argument for argument in arguments if argument], variables)


def _are_arguments(words: Sequence[str], image: str | None) -> bool:
    if not words or any("sglang" in word or "trtllm" in word for word in words[:4]):
        return False
    if words[0].startswith("-") and any(re.match(r"--model(=|$)", word) for word in words):
        return True
    model_first = len(words) == 1 or words[1].startswith("-")
    return (image is None or "vllm" in image.lower()) and (words[0].startswith("--") or model_first)


def _container_run(words: Sequence[str], variables: dict[str, str], depth: int) -> list[Invocation]:
    index, entry_point = 0, []
    while index < len(words) and words[index].startswith("-"):
        option, equals, value = words[index].partition("=")
        index += 1
        if not equals and not _CONTAINER_SWITCH.fullmatch(option) and (option.startswith("--") or len(option) == 2):
            value = words[index] if index < len(words) else ""
            index += 1
        if option in ("-e", "--env"):
            _assign(value, variables)
        elif option == "--entrypoint":
            entry_point = value.split()
    if index >= len(words):
        return []
    return invocations_in_container(words[index], [*entry_point, *words[index + 1 :]], variables, depth)


def _expand(word: str, variables: Mapping[str, str]) -> str:
    """A variable that the paste does not define stays as written, to be named in an error if it matters."""
    grown_chars = 0

    def value(match: re.Match[str]) -> str:
        nonlocal grown_chars
        text = variables.get(match[1] or match[2] or match[3], match[0] if match[4] is None else match[4])
        grown_chars += len(text)
        if grown_chars > MAX_EXPANDED_CHARS:
            raise InputError(f"A variable expands to more than {MAX_EXPANDED_CHARS:,} characters.", field="command")
        return text

    return _VARIABLE.sub(value, word)
