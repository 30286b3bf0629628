"""What a command's flags mean for a check: which stop the engine, and which are not counted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from kvdash_inference.capacity.result import CheckResult, Notice, Uncounted
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands import secrets
from kvdash_inference.commands.effects import UNCLASSED, Effect
from kvdash_inference.commands.flags import Flag, RejectedFlag
from kvdash_inference.commands.syntax import Syntax

MAX_LISTED_FLAGS = 20


def rejections(syntax: Syntax, settings: Mapping[str, object], flags: Sequence[Flag]) -> Iterator[RejectedFlag]:
    """Of the command that these make. Each message follows the engine's name and version."""
    if (release := syntax.release) is None:
        return
    written = [(flag, name) for name, value in settings.items() for flag in syntax.setting_flags(name, value)]
    for flag, setting in (*((flag, None) for flag in flags), *written):
        if flag.is_variable or (setting and any(flag.name == given.name for given in flags)):
            continue
        if (absence := release.absence(flag.root)) is not None:
            yield RejectedFlag(flag, f"has no {syntax.spelled(flag.root)}. {absence}", setting)
        elif fault := release.fault(flag):
            yield RejectedFlag(flag, f"stops at {syntax.spelled(flag.root)}, which {fault}.", setting)


def moving_memory(syntax: Syntax, flags: Iterable[Flag]) -> dict[Effect, list[str]]:
    """The flags' names by their effect, whether a check counts it or not."""
    names: dict[Effect, list[str]] = {}
    for root in dict.fromkeys(flag.root for flag in flags):
        option = syntax.option(root)
        if effect := option.effect if option else UNCLASSED:
            names.setdefault(effect, []).append(root)
    return names


def uncounted(syntax: Syntax, flags: Sequence[Flag], shape: ModelShape, result: CheckResult) -> Iterator[Uncounted]:
    left_out = (flag for flag in flags if any(map(secrets.has_variable, flag.values)) or not syntax.is_counted(flag))
    for effect, names in moving_memory(syntax, left_out).items():
        if effect.applies(shape, result):
            code = "flag_unknown" if effect is UNCLASSED else "flag_not_modelled"
            yield Uncounted(listed(syntax, names), effect.purpose, *effect.bound(shape, result), code)


def withheld(syntax: Syntax, flags: Sequence[Flag]) -> Iterator[Notice]:
    if names := [flag.name for flag in flags if flag.values == (secrets.placeholder(flag.name),)]:
        variables = ", ".join(map(secrets.variable_for, names[:MAX_LISTED_FLAGS]))
        message = f"The value of {listed(syntax, names)} may be a secret, and was not kept."
        yield Notice("secret_dropped", f"{message} Set {variables} in your shell before you run a command.", "note")


def listed(syntax: Syntax, names: Sequence[str]) -> str:
    unlisted = len(names) - MAX_LISTED_FLAGS
    more = f" and {unlisted:,} more" if unlisted > 0 else ""
    return ", ".join(map(syntax.spelled, names[:MAX_LISTED_FLAGS])) + more
