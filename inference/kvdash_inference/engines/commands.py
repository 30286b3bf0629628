"""A pasted command, of whichever engine it turns out to be."""

from kvdash_inference.commands.reading import Command, find_invocations, read_invocation
from kvdash_inference.engines.registry import ENGINES, SIZED_ENGINES, USUAL_ENGINE
from kvdash_inference.errors import InputError

_USUAL_FIRST = dict.fromkeys((USUAL_ENGINE, *ENGINES.values()))
_LAUNCHERS = [engine.launcher for engine in _USUAL_FIRST if engine.launcher]
_TITLES = " or ".join(engine.title for engine in SIZED_ENGINES.values() if engine.launcher)


def read_command(text: str, version: str | None = None) -> Command:
    """Of an engine that checks answer for. `version` wins over that of its image."""
    every = find_invocations(text, _LAUNCHERS)
    found = [invocation for invocation in every if invocation.launcher.engine in SIZED_ENGINES]
    if every and not found:
        title = ENGINES[every[0].launcher.engine].title
        message = f"This starts {title}, and checks read commands of {_TITLES} only."
        raise InputError(message, field="command")
    if not found:
        raise InputError(
            f"No {_TITLES} command was found. Paste the line that starts the server or its "
            "container, a compose or Kubernetes container, or its YAML config.",
            field="command",
        )
    engine = ENGINES[found[0].launcher.engine]
    if any(each.arguments != found[0].arguments for each in found):
        cause = f"This starts {engine.title} {len(found)} times, with different arguments."
        raise InputError(f"{cause} Paste one of them.", field="command")
    return read_invocation(found[0], engine.syntax(version or found[0].version))
