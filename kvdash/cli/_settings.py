"""A flag for each setting. Their values stay text here: `parse_settings` reads them."""

import functools
from collections.abc import Callable
from typing import Any

import click

from kvdash_inference.advice.request import NODE_FIELDS
from kvdash_inference.capacity.setting_values import SWITCH
from kvdash_inference.capacity.settings import OTHER_NAMES, SETTINGS, Setting
from kvdash_inference.engines.kvdash.support import MISSING_FEATURES
from kvdash_inference.engines.registry import DEFAULT_ENGINES, OWN_ENGINE, SIZED_ENGINES
from kvdash_inference.speed.load import LOAD_FIELDS


def settings_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds every setting's flag. The command gets those given as one argument, `settings`."""
    return _gathered(command, "settings", {name: _option(name, setting) for name, setting in SETTINGS.items()})


def own_settings_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """For our own engine. Its help leaves out what it lacks, and it says so if that is given."""
    flags = {name: _option(name, setting, hidden=name in MISSING_FEATURES) for name, setting in SETTINGS.items()}
    return _gathered(command, "settings", flags)


def load_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The same for the fields of a load, as `load`."""
    flags = {
        name: click.option(f"--{name.replace('_', '-')}", metavar=field.type.metavar, help=field.help)
        for name, field in LOAD_FIELDS.items()
    }
    return _gathered(command, "load", flags)


def node_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for name, about in reversed(NODE_FIELDS.items()):
        flag = f"--{name.replace('_', '-')}"
        command = click.option(flag, metavar="N", help=f"{about}  [default: as usual for the card]")(command)
    return command


def _gathered(command: Callable[..., Any], argument: str, flags: dict[str, Any]) -> Callable[..., Any]:
    @functools.wraps(command)
    def gather(*arguments: Any, **options: Any) -> Any:
        values = {name: options.pop(name) for name in flags}
        given = {name: value for name, value in values.items() if value is not None}
        return command(*arguments, **{argument: given}, **options)

    decorated: Callable[..., Any] = gather
    for add_flag in reversed(flags.values()):
        decorated = add_flag(decorated)
    return decorated


def engine_options(command: Callable[..., Any]) -> Callable[..., Any]:
    compared = " and ".join(engine.name for engine in DEFAULT_ENGINES)
    engine_help = f"[default: {compared} side by side; with --json, {OWN_ENGINE.name} if it can run the model]"
    command = click.option("--engine-version", metavar="V", help="[default: the newest known]")(command)
    return click.option("--engine", metavar="|".join(SIZED_ENGINES), help=engine_help)(command)


def _option(name: str, setting: Setting, *, hidden: bool = False) -> Callable[..., Any]:
    flag = name.replace("_", "-")
    short = [setting.short_flag] if setting.short_flag else []
    if setting.type is SWITCH:
        return click.option(f"--{flag}/--no-{flag}", *short, name, default=None, help=setting.help, hidden=hidden)
    others = (f"--{other.replace('_', '-')}" for other, usual in OTHER_NAMES.items() if usual == name)
    flags = f"--{flag}", *others, *short
    choices = f"  [{', '.join(setting.type.choices)}]" if setting.type.choices else ""
    return click.option(*flags, name, metavar=setting.type.metavar, help=setting.help + choices, hidden=hidden)
