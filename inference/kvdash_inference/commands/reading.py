"""Reads a server's command, however it is wrapped, into a model, settings and other flags."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from kvdash_inference.capacity.setting_values import MODEL
from kvdash_inference.capacity.settings import SETTINGS, parse_settings
from kvdash_inference.commands.arguments import read_arguments
from kvdash_inference.commands.flags import Flag
from kvdash_inference.commands.invocations import Invocation
from kvdash_inference.commands.secrets import is_plain_location
from kvdash_inference.commands.shell import split_words
from kvdash_inference.commands.syntax import Syntax, is_switch
from kvdash_inference.errors import InputError

MAX_COMMAND_CHARS = 65_536

_TYPOGRAPHY = str.maketrans(
    {"“": '"', "”": '"', "‘": "'", "’": "'", "—": "--", "–": "--", "‑": "-", "\xa0": " ", "\ufeff": "", "\u200b": ""}
)


@dataclass(frozen=True)
class Command:
    engine: str
    engine_version: str | None
    model: str
    settings: dict[str, Any]
    flags: tuple[Flag, ...]
    """Those that are no settings, without their secrets."""


def read_invocation(invocation: Invocation, syntax: Syntax) -> Command:
    given = read_arguments(invocation.arguments, syntax)
    if invocation.is_config_file:
        # There `false` is no flag at all, unless the switch has an opposite.
        given = [flag for flag in given if flag.name in syntax.flag_names or not flag.name.startswith("no_")]
    model = _model(given, syntax)
    settings, flags = _sorted_out(given, invocation.environment, syntax)
    return Command(invocation.launcher.engine, invocation.version, model, settings, flags)


def read_flags(text: str, syntax: Syntax) -> tuple[dict[str, Any], tuple[Flag, ...]]:
    """The settings and other flags of a line with no program or model, as `Syntax.line` writes."""
    words = [word for statement in split_words(plain_text(text)) for word in statement]
    assignments = list(takewhile(re.compile(r"[A-Z_]\w*=").match, words))
    environment = {name: value for name, _, value in (word.partition("=") for word in assignments)}
    given = read_arguments(["MODEL", *words[len(assignments) :]], syntax)
    return _sorted_out(given, environment, syntax)


def plain_text(text: str) -> str:
    """Undoes what chat windows and word processors do to a command."""
    if len(text) > MAX_COMMAND_CHARS:
        raise _bad(f"The command has {len(text):,} characters, and the limit is {MAX_COMMAND_CHARS:,}.")
    text = "\n".join(re.sub("[–—]-|-[–—]", "--", text).translate(_TYPOGRAPHY).splitlines()) + "\n"
    text = re.sub(r"(?m)^[ \t]*```\w*[ \t]*$", "", text)
    text = re.sub(r"\A\s*+# (?=\w+ (?:serve|run) (?:.*\\\n)*+.*\s*+\Z)", "", text)  # root's prompt
    return re.sub(r"\A\s*+`++([^`]*+)`++\s*+\Z", r"\1", text)


def _sorted_out(
    given: Sequence[Flag], environment: Mapping[str, str], syntax: Syntax
) -> tuple[dict[str, Any], tuple[Flag, ...]]:
    given = syntax.unpacked(given)
    variables = [Flag(name, (value,)) for name, value in environment.items() if name.isupper()]
    others = [flag for flag in given if flag.name != "model" and not _is_only_a_setting(flag, syntax)]
    settings = _settings(given, syntax)
    settings |= syntax.implied_settings([*variables, *others], settings)
    known_variables = [variable for variable in variables if syntax.option(variable.name)]
    # The value of a setting has just been parsed, so it is no secret.
    kept = (flag if syntax.setting_of(flag) else syntax.without_secret(flag) for flag in (*known_variables, *others))
    return settings, tuple(kept)


def _is_only_a_setting(flag: Flag, syntax: Syntax) -> bool:
    """kvdash reads `--dtype bf16`, or a removed flag, and the engine may not. That is kept, to be rejected."""
    if (setting := syntax.setting_of(flag)) is None:
        return False
    if not (syntax.release and (syntax.release.fault(flag) or syntax.release.successor(flag.root))):
        return True
    return flag in syntax.setting_flags(setting, _settings([flag], syntax).get(setting))


def _model(given: Sequence[Flag], syntax: Syntax) -> str:
    named = [flag for flag in given if flag.name == "model"]
    if not named:
        in_file = any(flag.name == "config" for flag in given)
        way_out = "Add it, in YAML as `model: NAME`"
        if in_file:
            way_out = "Paste the content of its --config file instead"
        raise _bad(f"The command names no model. {way_out}.")
    return _location(named[-1], syntax)


def _location(flag: Flag, syntax: Syntax) -> str:
    values = flag.values
    if values and not is_plain_location(values[0][:4096]):
        raise _bad("The model is an address that may hold credentials, or has flags inside its quotes. Give its id.")
    # The folders above a model's own may stay unknown: its name can still tell which model it is.
    is_in_folder = values and re.fullmatch(r"\$.*/[\w.-]+/?", values[0][:512])
    return values[0] if is_in_folder else _value(flag, syntax)


def _settings(given: Sequence[Flag], syntax: Syntax) -> dict[str, Any]:
    typed: dict[str, Any] = {}
    for flag in given:  # the last of a repeated flag wins
        if flag.name in syntax.settings_by_flag:
            name, bare_value = syntax.settings_by_flag[flag.name]
            if not flag.values and is_switch(name):
                typed[name] = bare_value
            elif name in SETTINGS and SETTINGS[name].type is MODEL:
                typed[name] = _location(flag, syntax)
            else:
                typed[name] = _setting_value(flag, syntax)
    try:
        return parse_settings(typed).to_json()
    except InputError as error:
        raise _bad(syntax.in_own_terms(str(error))) from error


def _setting_value(flag: Flag, syntax: Syntax) -> str:
    """An error would quote the value, so it must be known to be harmless first."""
    value = _value(flag, syntax)
    if not re.fullmatch(r"[\w./+,-]+(?: ?(?:%|[A-Za-z]{1,3}))?", value.strip()[:256]):
        raise _bad(f"{syntax.spelled(flag.name)} takes one number or word. Is a quote misplaced?")
    return value


def _value(flag: Flag, syntax: Syntax) -> str:
    spelled = syntax.spelled(flag.name)
    if not flag.values or not flag.values[0]:
        raise _bad(f"{spelled} has no value.")
    if variable := re.search(r"\$[{(]?\w{1,64}[})]?|\{\{", flag.values[0]):
        name = variable[0]
        if name == "{{":
            name = "a template"
        elif name.startswith("$(") and not name.endswith(")"):
            name = "a command's output"
        raise _bad(f"{spelled} uses {name}, which the paste does not define. Write its value in.")
    return flag.values[0]


def _bad(message: str) -> InputError:
    return InputError(message, field="command")
