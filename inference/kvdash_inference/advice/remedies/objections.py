"""Changes for an engine that stops before it looks at memory."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from kvdash_inference.advice.release_checks import lack_of_model, rejections
from kvdash_inference.advice.remedies.situation import Change, Situation
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CANNOT_RUN_CODE
from kvdash_inference.commands.flags import Flag, RejectedFlag
from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.engines.registry import USUAL_ENGINE
from kvdash_inference.errors import InputError


def without_objection(now: Situation) -> Iterator[Change]:
    request = now.request
    if request.sized_engine.is_deployable:
        cost = "You start that server yourself. kvdash can watch it and audit it."
        yield Change(f"Use {USUAL_ENGINE.title}", cost, replace(request, engine=USUAL_ENGINE.name))
    elif now.result.warns_of(CANNOT_RUN_CODE):
        yield from _other_version(now)
    elif rejected := rejections(request):
        yield from _without_flags(request, rejected)
    elif request.settings.quantization:
        cost = "The weights are loaded as they are stored."
        yield Change("Leave out quantization", cost, request.with_settings(quantization=None))


def _other_version(now: Situation) -> Iterator[Change]:
    if (release := now.request.syntax.release) and (lack := lack_of_model(now.request, now.checker.shape)):
        version = lack.nearest_version if lack.is_dropped else release.table.versions[-1]
        summary = f"Use {now.request.sized_engine.label(version)}"
        # Read again, since a flag may be a setting in that version.
        with suppress(InputError):
            moved = CheckRequest.from_json(now.request.to_json() | {"engine_version": version})
            yield Change(summary, "Another version to install and test.", moved)


def _without_flags(request: CheckRequest, rejected: list[RejectedFlag]) -> Iterator[Change]:
    syntax = request.syntax
    steps = [_step(syntax, request, each) for each in rejected]
    if not all(steps):
        return
    flags = tuple(flag for flag in request.flags if all(flag != each.flag for each in rejected))
    unset = dict.fromkeys(each.setting for each in rejected if each.setting)
    renamed = tuple(filter(None, (_renamed(syntax, each) for each in rejected)))
    changed = replace(request, flags=flags + renamed).with_settings(**unset)
    summary = "; ".join(filter(None, steps))
    cost = "" if len(renamed) == len(rejected) else "The version's default applies to what is left out."
    # Read again, since a flag's new name may be that of a setting.
    with suppress(InputError):
        changed = CheckRequest.from_json(changed.to_json()) if renamed else changed
        yield Change(summary[0].upper() + summary[1:], cost, changed)


def _renamed(syntax: Syntax, rejection: RejectedFlag) -> Flag | None:
    """Where one flag took its place, with the same values."""
    flag = rejection.flag
    successor = syntax.release.successor(flag.name) if syntax.release and not syntax.setting_of(flag) else None
    if not (successor and re.fullmatch(r"--[\w.-]+", successor)):
        return None
    return Flag(successor.removeprefix("--").replace("-", "_"), flag.values)


def _step(syntax: Syntax, request: CheckRequest, rejection: RejectedFlag) -> str | None:
    """None for a flag that the server cannot simply do without: a misspelt one, or one for RoPE."""
    flag, option = rejection.flag, syntax.option(rejection.flag.name)
    if (setting := syntax.setting_of(flag)) and not rejection.setting:
        written = syntax.line(syntax.flags_of({setting: getattr(request.settings, setting)}))
        if written and written != syntax.line([flag]):
            return f"write {syntax.line([flag])} as {written}"
    if renamed := _renamed(syntax, rejection):
        return f"write {syntax.spelled(flag.name)} as {syntax.spelled(renamed.name)}"
    is_dispensable = option and not option.effect and not (syntax.release and syntax.release.successor(flag.root))
    return f"leave out {syntax.spelled(flag.name)}" if is_dispensable else None
