"""What a run was started with: its model, settings and other flags, without their secrets."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from kvdash_inference.capacity.settings import SETTINGS, parse_settings
from kvdash_inference.commands.secrets import is_plain_location, placeholder
from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.errors import InputError
from kvdash_inference.logs.cleaning import Text
from kvdash_inference.logs.listings import read_listing
from kvdash_inference.logs.log_format import LineMatch, LogFormat
from kvdash_inference.logs.startup_log import as_flag


def logged_arguments(
    matches: Sequence[LineMatch], log_format: LogFormat, version: str | None, text: Text, figures: dict[str, Any]
) -> dict[str, Any]:
    """Fields of a `StartupLog`. Takes the model and any settings out of `figures`."""
    likely_version = None if version else _likely_version(matches, log_format, text)
    syntax = log_format.syntax(version or likely_version)
    asked, every, resolved = (
        _listing(matches, kind, log_format, syntax, text) for kind in ("asked", "all", "resolved")
    )
    names = {*SETTINGS, log_format.fraction.name}
    stated = {name: figures.pop(name) for name in list(figures) if name in names}
    given = _valid(every | asked, names)
    settings = _valid(resolved, names) | _valid(stated, names) | given
    defaults = log_format.default_flags
    settings = {name: value for name, value in settings.items() if value != defaults.get(name)}
    defaulted = settings.keys() - given.keys()
    if not (asked or every):
        # With no listing, any setting may have been given, unless the engine always works it out.
        defaulted &= {"max_num_batched_tokens"}
    models = [listing.get("model") for listing in (asked, resolved, every)]
    models.append(figures.pop("model", None))
    others = {name: value for name, value in every.items() if value not in ("", defaults.get(name, value))}
    others |= {name: value for name, value in asked.items() if syntax.option(name)}
    taken = {"model", *SETTINGS, *syntax.spellings, *syntax.settings_by_flag}
    others = {name: value for name, value in others.items() if name not in taken}
    return {
        "model": next((model for model in models if isinstance(model, str) and is_plain_location(model)), None),
        "likely_version": likely_version,
        "settings": settings,
        "defaulted": frozenset(defaulted),
        "other_flags": without_secrets(others, syntax),
    }


def without_secrets(other_flags: Mapping[str, Any], syntax: Syntax) -> dict[str, Any]:
    """A value that could not be read has to be filled in too."""

    def is_kept(name: str, value: Any) -> bool:
        flag = as_flag(name, value)
        return value is not None and syntax.without_secret(flag) == flag

    return {name: value if is_kept(name, value) else placeholder(name) for name, value in other_flags.items()}


def _likely_version(matches: Sequence[LineMatch], log_format: LogFormat, text: Text) -> str | None:
    release = log_format.syntax(None).release
    if not (release and log_format.likely_version):
        return None
    match = next((match for match in reversed(matches) if match.line.lists == "all"), None)
    names = read_listing(text, match.stop, release.spellings) if match else {}
    return log_format.likely_version({each.line for each in matches}, names)


def _listing(
    matches: Sequence[LineMatch], kind: str, log_format: LogFormat, syntax: Syntax, text: Text
) -> dict[str, Any]:
    match = next((match for match in reversed(matches) if match.line.lists == kind), None)
    if match is None:
        return {}
    renamed = {each.flag: name for name, each in syntax.spellings.items() if each.flag and each.flag != name}
    renamed |= {alias: name for alias, name in syntax.aliases.items() if name == "model"}
    renamed |= log_format.other_names
    names = {"model", *SETTINGS, *syntax.spellings, *syntax.aliases, *renamed}
    names |= {*syntax.flag_names, *log_format.default_flags}
    listed = log_format.as_typed(_unpacked(read_listing(text, match.stop, names), syntax))
    # A default `model` may stand beside the one typed under another name, so a renamed key wins.
    in_order = sorted(listed, key=lambda name: name in renamed)
    kept = (name for name in in_order if listed[name] is not None or kind == "asked")
    return {renamed.get(name, name): listed[name] for name in kept}


def _unpacked(listed: Mapping[str, Any], syntax: Syntax) -> dict[str, Any]:
    """With the settings that an engine packs into one value taken apart, as in a command."""
    unpacked: dict[str, Any] = {}
    for name, value in listed.items():
        whole = [as_flag(name, value)] if isinstance(value, dict) else []
        parts = syntax.unpacked(whole)
        unpacked |= {name: value} if parts == whole else {part.name: part.values[0] for part in parts}
    return unpacked


def _valid(listed: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    """A value that damage has spoilt is left out, and the rest still stand."""
    valid: dict[str, Any] = {}
    for name, value in listed.items():
        if name in SETTINGS:
            with suppress(InputError):
                valid |= parse_settings({name: value}).to_json()
        elif name in names and isinstance(value, int | float) and 0 < value <= 1:
            valid[name] = round(value, 4)
    return valid
