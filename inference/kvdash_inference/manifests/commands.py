"""A start as a command: its model, its settings, and where each is written."""

import re
from collections.abc import Iterator
from dataclasses import replace
from posixpath import relpath

from kvdash_inference.commands.reading import Command, read_invocation
from kvdash_inference.commands.secrets import is_plain_location
from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.nodes import Place, place_of
from kvdash_inference.manifests.pods import PodGroup
from kvdash_inference.manifests.server import MAX_MODEL_CHARACTERS
from kvdash_inference.manifests.starts import Start
from kvdash_inference.manifests.versions import engine_version
from kvdash_inference.manifests.words import WrittenCommand

_HINT = re.compile(r"[\w./-]{1,200}", re.ASCII)


def syntax_of(start: Start, version: str | None = None) -> Syntax:
    return ENGINES[start.invocation.launcher.engine].syntax(version or engine_version(start))


def command_of(start: Start, group: PodGroup, version: str | None = None) -> Command:
    syntax = syntax_of(start, version)
    command = read_invocation(start.invocation, syntax)
    if start.container.ignores_other_flags:
        known = (flag for flag in command.flags if flag.is_variable or flag.root in syntax.flag_names)
        command = replace(command, flags=tuple(known))
    model = group.model if group.model and command.model.startswith("/") else command.model
    if len(model) > MAX_MODEL_CHARACTERS or not model.isprintable():
        raise InputError("The model's name is too long, or has a hidden character.")
    if not is_plain_location(model):
        raise InputError("The model is an address that may hold credentials. Give its id, or its folder.")
    if on_hub := re.fullmatch(r"hf://([^:]*)(?::([\w.-]{1,100}))?", model):
        model = on_hub[1]
        command = replace(command, settings={**({"revision": on_hub[2]} if on_hub[2] else {}), **command.settings})
    return replace(command, model=str(model))


def model_hints(start: Start, group: PodGroup, model: str) -> tuple[str, ...]:
    folders = start.container.folders
    origins = [
        origin + "/" + relpath(model, path)
        for path, origin in folders.items()
        if f"{model}/".startswith(f"{path}/") and path
    ]
    hints = (*(each.removesuffix("/.") for each in origins), start.value_of("--served-model-name"), *group.model_hints)
    return tuple(dict.fromkeys(str(each) for each in hints if _HINT.fullmatch(each) and is_plain_location(each)))


def command_places(start: Start, group: PodGroup, command: Command) -> Iterator[tuple[str, Place | None]]:
    syntax = syntax_of(start)
    written = WrittenCommand(start, syntax)
    yield "image", place_of(start.container.image)
    named = (word for word in written.words if word.text.endswith(command.model))
    yield "model", place_of(group.model, *named)
    for name, key in start.container.flag_keys.items():
        yield name, place_of(key.block.get(key.name))
    kept = {flag.name for flag in command.flags}
    for flag in written.flags:
        setting = syntax.settings_by_flag.get(flag.name, (flag.name,))[0]
        if setting in command.settings or setting in kept or setting == "model":
            yield setting, place_of(*map(written.origin, flag.values), flag.word)
