"""Declared servers as JSON, to store and to send. What comes back in is trusted no more than a file."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from kvdash_inference.advice.request import read_name, read_object
from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.commands.reading import read_flags
from kvdash_inference.commands.secrets import is_plain_location
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_count
from kvdash_inference.manifests.nodes import Place
from kvdash_inference.manifests.server import MAX_SERVERS, DeclaredServer

_DEFAULTS = vars(DeclaredServer(name=""))
_MOST_COUNTED = 10**12


def servers_to_json(servers: Sequence[DeclaredServer]) -> list[dict[str, Any]]:
    """Without the fields that are as by default."""
    return [_to_json(server) for server in servers]


def servers_from_json(given: object, field: str = "servers") -> list[DeclaredServer]:
    try:
        servers = [_from_json(each) for each in _items(given, "servers", MAX_SERVERS)]
    except InputError as error:
        raise InputError(str(error), field=field) from error
    if len({each.name for each in servers}) < len(servers):
        raise InputError("Two servers have one name.", field=field)
    return servers


def _to_json(server: DeclaredServer) -> dict[str, Any]:
    values = {each.name: getattr(server, each.name) for each in fields(server)}
    written = values | {
        "model_hints": list(server.model_hints),
        "replicas": "auto" if server.replicas is None else server.replicas,
        "sharing": [list(card) for card in server.sharing],
        "notes": [note.to_json() for note in server.notes],
        "places": {name: str(place) for name, place in server.places.items()},
    }
    return {name: written[name] for name, value in values.items() if value != _DEFAULTS[name]}


def _from_json(given: object) -> DeclaredServer:
    known = read_object(given, "server", list(_DEFAULTS), '{"name": "chat", "model": "Qwen/Qwen3-8B"}')
    values = {name: _READERS.get(name, _text)(value, name) for name, value in {"name": None, **known}.items()}
    engine = ENGINES.get(values.get("engine", ""))
    if not (engine or ("error" in values and "engine" not in values)):
        raise InputError(f"A server's engine must be one of {', '.join(ENGINES)}.")
    if "gpu_part" in values and not re.fullmatch(r"\dg\.\d+gb|[1-9][0-9]{0,5}(%| MiB)", values["gpu_part"]):
        raise InputError("gpu_part must be such as 3g.40gb, 12000 MiB or 50%.")
    syntax = engine.syntax(values.get("engine_version")) if engine else None
    values["flags"] = syntax.line(read_flags(values.get("flags", ""), syntax)[1]) if syntax else ""
    return DeclaredServer(**values)


def _text(given: object, name: str) -> str:
    return read_name(given[:1000] if name in ("error", "notes") and isinstance(given, str) else given, name, "be text")


def _location(given: object, name: str) -> str:
    if not isinstance(given, str) or not is_plain_location(given[:4096]):
        raise InputError(f"{name} must be a name or a folder, not an address that may hold credentials.")
    return _text(given, name)


def _count(given: object, name: str) -> int:
    return min(parse_count(given, field=name), _MOST_COUNTED)


def _items(given: object, name: str, most: int = MAX_SERVERS) -> list[Any]:
    if not isinstance(given, list) or len(given) > most:
        raise InputError(f"{name} must be a list of at most {most:,} items.")
    return given


def _flags(given: object, name: str) -> str:
    if not isinstance(given, str):
        raise InputError("flags must be text.")
    return given


def _note(given: object) -> Notice:
    note = read_object(given, "note", ("code", "message", "level"), '{"code": "…", "message": "…"}')
    level = "note" if note.get("level") == "note" else "warning"
    return Notice(_text(note.get("code"), "code"), _text(note.get("message"), "notes"), level)  # type: ignore[arg-type]


def _places(given: object, name: str) -> dict[str, Place]:
    if not isinstance(given, Mapping) or len(given) > MAX_SERVERS:
        raise InputError('places must be an object, such as {"gpus": "llm.yaml:31"}.')
    found = {key: re.fullmatch(r"(?:line |(.*):)([0-9]{1,9})", _text(text, name)) for key, text in given.items()}
    return {_text(key, name): Place(each[1] or "", int(each[2])) for key, each in found.items() if each}


_READERS: dict[str, Callable[[Any, str], Any]] = {
    **dict.fromkeys(("least_replicas", "pods", "gpus", "visible_gpus"), _count),
    "replicas": lambda given, name: None if given == "auto" else _count(given, name),
    "model": _location,
    "model_hints": lambda given, name: tuple(_location(each, name) for each in _items(given, name)),
    "settings": lambda given, name: parse_settings(given).to_json(),
    "flags": _flags,
    "sharing": lambda given, name: tuple(
        tuple(_text(each, name) for each in _items(card, name)) for card in _items(given, name)
    ),
    **dict.fromkeys(("is_time_sliced", "asks_for_amd"), lambda given, name: given in (True, "true")),
    "notes": lambda given, name: tuple(map(_note, _items(given, name))),
    "places": _places,
}
