"""A pasted command, of whichever engine it turns out to be, in a shell's words or in YAML."""

import re
import textwrap
from dataclasses import replace

from kvdash_inference.commands.arguments import keeping_defaults
from kvdash_inference.commands.invocations import Invocation, InvocationFinder
from kvdash_inference.commands.judging import moving_memory
from kvdash_inference.commands.reading import Command, plain_text, read_invocation
from kvdash_inference.engines.registry import ENGINES, LAUNCHERS, SIZED_ENGINES
from kvdash_inference.errors import InputError

_OPENS_AS_YAML = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[ \t]*(?:---|- |\[(?![A-Za-z]+\]|\w+@)|\{|[\w\"'-]+:\s)")
_TITLES = " or ".join(engine.title for engine in SIZED_ENGINES.values() if engine.launcher)


def read_command(text: str, version: str | None = None) -> Command:
    """Of an engine that checks answer for. `version` wins over that of its image."""
    try:
        return _only_one(_commands(plain_text(text), version))
    except InputError as error:
        raise InputError(str(error), field="command") from error


def _only_one(every: list[Command]) -> Command:
    found = [command for command in every if command.engine in SIZED_ENGINES]
    if every and not found:
        title = ENGINES[every[0].engine].title
        raise InputError(f"This starts {title}, and checks read commands of {_TITLES} only.")
    if not found:
        raise InputError(
            f"No {_TITLES} command was found. Paste the line that starts the server or its "
            "container, a compose or Kubernetes container, or its YAML config."
        )
    if any(_as_sized(each) != _as_sized(found[0]) for each in found):
        cause = f"This starts {ENGINES[found[0].engine].title} {len(found)} times, with different arguments."
        raise InputError(f"{cause} Paste one of them, or give the whole file to kvdash diff.")
    return found[0]


def _as_sized(command: Command) -> Command:
    """Branches of a script that differ only in harmless flags start one server. Another port is another."""
    syntax = ENGINES[command.engine].syntax(command.engine_version)
    flags = (flag for flag in command.flags if flag.name == "port" or moving_memory(syntax, [flag]))
    return replace(command, flags=tuple(sorted(flags)))


def _commands(text: str, version: str | None) -> list[Command]:
    if (document := _as_yaml(text)) is not None:
        from kvdash_inference.manifests.reading import commands_in_yaml  # PyYAML is slow to import

        return commands_in_yaml(document, version)
    if text.lstrip().startswith("--"):
        text = f"{LAUNCHERS[0].program} serve {text.lstrip()}"
    return [_read(each, version) for each in InvocationFinder(LAUNCHERS).in_script(text, {})]


def _read(invocation: Invocation, version: str | None) -> Command:
    syntax = ENGINES[invocation.launcher.engine].syntax(version or invocation.version)
    arguments = list(keeping_defaults(invocation.arguments, syntax))
    return read_invocation(replace(invocation, arguments=arguments), syntax)


def _as_yaml(text: str) -> str | None:
    if dockerfile := re.findall(r"(?m)^(ENTRYPOINT|CMD) +(\[[^\[\]]*\])", re.sub(r"\\\n", " ", text)):
        keys = {"CMD": "command", "ENTRYPOINT": "entrypoint"}
        return "".join(f"{keys[key]}: {words}\n" for key, words in dockerfile)
    if re.match(r"""\s*+["'][^"'\n]*["'],""", text):
        return f"[{text}]"
    if not _OPENS_AS_YAML.match(text):
        return None
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    # A copied list loses the indent of its first line only.
    return "\n".join(lines) if all(line.startswith(("- ", "#")) for line in lines) else textwrap.dedent(text)
