"""Sums up the lines of one run."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kvdash_inference.capacity.settings import SETTING_NAMES, parse_settings
from kvdash_inference.commands import flags
from kvdash_inference.errors import InputError
from kvdash_inference.logs.cleaning import Text
from kvdash_inference.logs.dialect import Dialect, Event
from kvdash_inference.logs.exceptions import first_exception
from kvdash_inference.logs.lines import Stage
from kvdash_inference.logs.listings import read_listing
from kvdash_inference.logs.report import Outcome, Report
from kvdash_inference.logs.runs import failures_of, is_ready

_TRACEBACK_CHARS = 200_000
_UNSIZED_CACHE = re.compile(r"(\w{1,8}quant|octave|nvfp4|fp4|int[48]|fp8_(ds|inc|per))\w{0,24}")


def summarise(events: Sequence[Event], dialect: Dialect, text: Text) -> Report:
    figures = dialect.figures(events)
    listings = {kind: _listing(events, kind, dialect, text) for kind in ("resolved", "all", "asked")}
    names = {*SETTING_NAMES, *dialect.keys.values()} - {"model"}
    stated = {name: figures.pop(name) for name in list(figures) if name in names}
    given = _valid(listings["all"] | listings["asked"], names)
    settings = _valid(listings["resolved"], names) | _valid(stated, names) | given
    models = [listings[kind].get("model") for kind in ("asked", "resolved", "all")] + [figures.pop("model", None)]
    failures = failures_of(events)
    cause = _cause(failures, figures, events)
    return Report(
        engine=dialect.engine or None,
        engine_version=figures.pop("engine_version", None),
        model=next((model for model in models if isinstance(model, str) and not flags.looks_secret(model)), None),
        gpu=figures.pop("gpu", None),
        settings=settings,
        defaulted=_defaulted(settings, given, has_listing=bool(listings["asked"] or listings["all"])),
        other_flags=_other_flags(listings, dialect, names) | _unsized_cache_format(listings),
        figures=figures,
        tags=frozenset(event.line.tag for event in (*failures, *_progress(events)) if event.line.tag),
        outcome=_outcome(cause, events),
        cause=cause,
        error=first_exception(text, failures[0].start, failures[0].start + _TRACEBACK_CHARS) if failures else None,
    )


def _progress(events: Sequence[Event]) -> list[Event]:
    return [event for event in events if not event.line.cause]


def _listing(events: Sequence[Event], kind: str, dialect: Dialect, text: Text) -> dict[str, Any]:
    event = next((event for event in reversed(events) if event.line.lists == kind), None)
    if event is None:
        return {}
    names = {"model", *SETTING_NAMES, *dialect.keys, *dialect.other_flags, *dialect.known_flags}
    listed = read_listing(text, event.stop, names)
    # `vllm serve MODEL` lists a default `model` beside the `model_tag` that was typed, so a renamed key wins.
    in_order = sorted(listed, key=lambda name: name in dialect.keys)
    return {
        dialect.keys.get(name, name): listed[name] for name in in_order if listed[name] is not None or kind == "asked"
    }


def _valid(listed: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    """A value that damage has spoilt is left out, and the rest still stand."""
    valid: dict[str, Any] = {}
    for name, value in listed.items():
        if name in SETTING_NAMES:
            try:
                valid |= parse_settings({name: value}).to_json()
            except InputError:
                continue
        elif name in names and isinstance(value, int | float) and 0 < value <= 1:
            valid[name] = round(value, 4)
    return valid


def _defaulted(settings: Mapping[str, Any], given: Mapping[str, Any], *, has_listing: bool) -> frozenset[str]:
    """With no listing of the arguments, a setting may have been given unless the engine always works it out."""
    return frozenset(settings.keys() - given.keys() if has_listing else settings.keys() & {"max_num_batched_tokens"})


def _other_flags(listings: Mapping[str, Mapping[str, Any]], dialect: Dialect, names: set[str]) -> dict[str, Any]:
    plain = {
        name: value
        for name, value in listings["all"].items()
        if value not in ("", dialect.other_flags.get(name, value))
    }
    asked = {name: value for name, value in listings["asked"].items() if name not in names and name != "model"}
    return plain | asked


def _unsized_cache_format(listings: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """No check takes it as a setting, but a remedy's command must not lose it."""
    given = listings["asked"].get("kv_cache_dtype") or listings["all"].get("kv_cache_dtype")
    return {"kv_cache_dtype": given} if isinstance(given, str) and _UNSIZED_CACHE.fullmatch(given) else {}


def _cause(failures: Sequence[Event], figures: Mapping[str, Any], events: Sequence[Event]) -> str | None:
    causes = [event.line.cause for event in failures]
    has_no_cache = figures.get("kv_available_gib", 1) < 0 or figures.get("num_blocks", 1) == 0
    if has_no_cache and not any(map(is_ready, events)):
        return "no_memory_for_cache"
    return next((cause for cause in causes if cause != "other"), "other" if causes else None)


def _outcome(cause: str | None, events: Sequence[Event]) -> Outcome:
    if cause:
        return "failed"
    return "started" if any(is_ready(event) or event.line.stage is Stage.WARM for event in events) else "unknown"
