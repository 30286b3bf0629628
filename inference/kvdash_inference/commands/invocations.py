"""Finds where an engine starts, behind wrappers, nested shells and containers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kvdash_inference.commands.branches import run_statements
from kvdash_inference.commands.release_table import LATEST
from kvdash_inference.commands.shell import assign, expand, script_of, with_arrays
from kvdash_inference.errors import InputError

MAX_NESTING = 4

_AROUND_PROGRAM = re.compile(r"^(?:.*/|ExecStart=|!)|@[\w.]+$")
_SHELL = re.compile(r"(?:ba|z|da)?sh")
_RUNS_TEXT = re.compile(r"-[a-z]*c[a-z]*")
_RUNS_SCRIPTS = re.compile(r"(.*/)?((ba|z|da)?sh|python[\d.]*)|[^-].*\.(sh|py)")
_ONLY_MENTION = {"echo", "printf", "pgrep", "pkill", "grep"}
_WITH_OWN_VERSIONS = re.compile(r"lmcache|production-stack|gaudi|habana|dynamo")
"""Images that have an engine's name, but whose tags are not its versions."""
_CONTAINER_TOOLS = {"docker", "podman", "nerdctl", "container", "apptainer", "singularity"}
_CONTAINER_SWITCH = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|privileged|init|read-only|replace|quiet|publish-all|no-healthcheck|nv)"
)


class Launcher(NamedTuple):
    """How a start of one engine is recognised."""

    engine: str
    program: str
    """Followed by `serve`. Its images have this word in their names too."""
    entry_point: str
    """How the name of its Python module, or of its own script, begins."""
    port: int = 8000
    """Where it listens without `--port`."""


@dataclass(frozen=True)
class Invocation:
    """The words that the engine's own parser would get, and what surrounds them."""

    launcher: Launcher
    arguments: Sequence[str]
    environment: Mapping[str, str]
    image: str = ""
    is_config_file: bool = False
    is_bare: bool = False
    """Whether no word names the engine, so that its image must start it."""

    @property
    def has_engines_image(self) -> bool:
        return self.launcher.program in self.image.lower()

    @property
    def version(self) -> str | None:
        image = self.image[:256].lower()
        pattern = rf"{self.launcher.program}(?:[^:]*:|[_-])v?([01]\.\d{{1,3}}\.\d{{1,3}})"
        tag = None if _WITH_OWN_VERSIONS.search(image.rpartition(":")[0]) else re.search(pattern, image)
        return tag[1] if tag else LATEST if self.has_engines_image else None


class InvocationFinder:
    def __init__(self, launchers: Sequence[Launcher]) -> None:
        self.launchers, self.usual = launchers, launchers[0]

    def in_script(self, text: str, environment: Mapping[str, str], depth: int = 0) -> Iterator[Invocation]:
        _limit_nesting(depth, "shells")
        variables = dict(environment)
        for words in run_statements(text, variables):
            words = with_arrays(words, variables)
            if (line := _evaluated(words, variables)) is not None:
                yield from self.in_script(line, variables, depth + 1)
            elif words and words[0] not in _ONLY_MENTION:
                yield from self._in_words(words, variables, depth)

    def in_container(
        self, image: str, words: Sequence[str], variables: dict[str, str], depth: int = 0
    ) -> list[Invocation]:
        """An engine's image may start the server by itself, so its words may be bare arguments."""
        _limit_nesting(depth, "containers")
        image = expand(image, variables)
        found = self._in_words(words, variables, depth + 1)
        bare = words[1:] if words and words[0] == "serve" else words
        if not found and (launcher := self._taking(bare, image)):
            found = [replace(_invocation(launcher, bare, variables), is_bare=True)]
        return [replace(each, image=image) for each in found]

    def _in_words(self, words: Sequence[str], variables: dict[str, str], depth: int) -> list[Invocation]:
        """Walks past `sudo`, `nohup`, assignments (which it adds to `variables`) and wrappers."""
        for index, word in enumerate(words):
            following = words[index + 1] if index + 1 < len(words) else ""
            program = _AROUND_PROGRAM.sub("", word[-256:])
            for launcher in self.launchers:
                is_serve = (program, following) == (launcher.program, "serve")
                if is_serve or program.startswith(launcher.entry_point):
                    arguments = words[index + 1 + (following == "serve") :]
                    return [_invocation(launcher, arguments, variables)]
            if program in _CONTAINER_TOOLS and following in ("run", "create"):
                return self._container_run(words[index + 2 :], variables, depth)
            if start := script_start(words, index):
                return list(self.in_script(script_of(words[start:]), variables, depth + 1))
            assign(word, variables)
        return []

    def _taking(self, words: Sequence[str], image: str) -> Launcher | None:
        """The engine that these are the arguments of, if they are arguments at all."""
        named = next((each for each in self.launchers if each.program in image.lower()), None)
        others = [each.program for each in self.launchers if each is not (named or self.usual)]
        if not words or any(program in word for word in words[:4] for program in others):
            return None
        if _RUNS_SCRIPTS.fullmatch(words[0][-256:]):
            return None
        if words[0].startswith("-") and any(re.match(r"--model(=|$)", word) for word in words):
            return named or self.usual
        is_model_first = len(words) == 1 or words[1].startswith("-")
        if not (words[0].startswith("--") or is_model_first):
            return None
        return named if image else self.usual

    def _container_run(self, words: Sequence[str], variables: dict[str, str], depth: int) -> list[Invocation]:
        index, entry_point = 0, []
        while index < len(words) and words[index].startswith("-"):
            option, equals, value = words[index].partition("=")
            index += 1
            is_one_option = option.startswith("--") or len(option) == 2
            takes_value = is_one_option and not _CONTAINER_SWITCH.fullmatch(option)
            if takes_value and not equals:
                value = words[index] if index < len(words) else ""
                index += 1
            if option in ("-e", "--env"):
                assign(value, variables)
            elif option == "--entrypoint":
                entry_point = value.split()
        if index >= len(words):
            return []
        return self.in_container(words[index], [*entry_point, *words[index + 1 :]], variables, depth)


def script_start(words: Sequence[str], index: int) -> int | None:
    """If the word at `index` is a shell that is given its script as text, where that text is."""
    if not _SHELL.fullmatch(words[index][-256:].rpartition("/")[2].removeprefix("ExecStart=")):
        return None
    start, has_text = index + 1, False
    while start < min(len(words), index + 8) and re.fullmatch(r"--?[a-z]*|pipefail", words[start]):
        has_text |= bool(_RUNS_TEXT.fullmatch(words[start]))
        start += 1
    return start if has_text else None


def holds_flags(value: str) -> bool:
    """Whether a variable's value is arguments, which may begin with the model."""
    return bool(re.match(r"\s*+(?:[\w./-]++\s++)?--?[a-z]", value))


def _evaluated(words: Sequence[str], variables: Mapping[str, str]) -> str | None:
    """The line that `eval` is given, or that begins with a variable, as in `exec $COMMAND`."""
    rest = words[1:] if words and words[0] in ("eval", "exec") else words
    if not rest or not (words[0] == "eval" or re.fullmatch(r"\$\{?\w+\}?", rest[0])):
        return None
    line = " ".join(expand(word, variables) for word in rest)
    return None if line.lstrip().startswith("$") else line


def _invocation(launcher: Launcher, words: Sequence[str], variables: Mapping[str, str]) -> Invocation:
    arguments = []
    for word in words:
        expanded = expand(word, variables)
        arguments += expanded.split() if word.startswith("$") and holds_flags(expanded) else [expanded]
    return Invocation(launcher, [argument for argument in arguments if argument.strip()], dict(variables))


def _limit_nesting(depth: int, what: str) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"The command nests more than {MAX_NESTING} {what}.", field="command")
