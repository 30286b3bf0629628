"""An audit: when it runs, what it covers and what it asks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kvdash.audits.declared.schedule import Schedule
from kvdash.audits.rules.policy import Policy, parse_words
from kvdash_inference.advice.request import CHECK_FIELDS, CheckRequest, read_object, read_short_name
from kvdash_inference.capacity.setting_values import parse_switch
from kvdash_inference.capacity.settings import OTHER_NAMES, SETTING_NAMES
from kvdash_inference.errors import InputError

MAX_PAIRS = 10_000
AUDIT_FIELDS = ("name", "cron", "time_zone", "enabled", "policy", "deployments", "servers", "manifests", "pairs")
_HARDWARE_FIELDS = ("gpu", "count", "memory_gib")
_SETTING_FIELDS = (*SETTING_NAMES, *OTHER_NAMES)


@dataclass(frozen=True)
class DeclaredPair:
    name: str
    request: CheckRequest

    @classmethod
    def from_json(cls, given: object) -> "DeclaredPair":
        """A check with a name. Its hardware's and settings' fields may stand beside the others."""
        names = ("name", *CHECK_FIELDS, *_HARDWARE_FIELDS, *_SETTING_FIELDS)
        fields = read_object(given, "pair", names, '{"model": "Qwen/Qwen3-8B", "gpu": "L4"}')
        if isinstance(fields.get("hardware"), str):
            fields["hardware"] = {"gpu": fields["hardware"]}
        check = {name: fields[name] for name in CHECK_FIELDS if name in fields}
        check |= {"hardware": _merged_group(fields, "hardware", _HARDWARE_FIELDS)}
        check |= {"settings": _merged_group(fields, "settings", _SETTING_FIELDS)}
        request = CheckRequest.from_json(check)
        return cls(read_short_name(fields.get("name") or default_pair_name(request)), request)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **self.request.to_json()}


@dataclass(frozen=True)
class Definition:
    name: str
    schedule: Schedule
    enabled: bool
    policy: Policy
    deployments: tuple[str, ...]
    servers: tuple[str, ...]
    manifests: tuple[str, ...]
    pairs: tuple[DeclaredPair, ...] | None
    """None where they were left out, which keeps those that are stored."""

    @classmethod
    def from_json(cls, given: object) -> "Definition":
        fields = read_object(given, "audit", AUDIT_FIELDS, '{"name": "nightly", "deployments": ["*"]}')
        with placed(fields.get("policy")):
            policy = Policy.from_json(fields.get("policy"))
        return cls(
            name=read_short_name(fields.get("name")),
            schedule=Schedule.read(fields.get("cron"), fields.get("time_zone")),
            enabled=parse_switch(fields.get("enabled", True), field="enabled"),
            policy=policy,
            deployments=parse_words(fields.get("deployments", ()), field="deployments"),
            servers=parse_words(fields.get("servers", ()), field="servers"),
            manifests=parse_words(fields.get("manifests", ()), field="manifests"),
            pairs=_read_pairs(fields["pairs"]) if "pairs" in fields else None,
        )


class PlacedError(InputError):
    """It names its place already."""


@contextmanager
def placed(part: object, otherwise: str = "") -> Iterator[None]:
    """Begins an error with the line of the part of a file that it is about, or with `otherwise`."""
    try:
        yield
    except PlacedError:
        raise
    except InputError as error:
        lines = getattr(part, "lines", {})
        line = lines.get((error.field or "").rpartition(".")[2]) or lines.get(None)
        if place := f"Line {line}" if line else otherwise:
            raise PlacedError(f"{place}: {error}", field=error.field) from error
        raise


def read_list(given: object, field: str, most: int) -> list[Any]:
    if not isinstance(given, list):
        message = f"{field} must be a list. In YAML, begin each item with a dash."
        raise InputError(message, field=field)
    if len(given) > most:
        raise InputError(f"{field} has {len(given):,} items; the limit is {most:,}.", field=field)
    return [item for item in given if item is not None]


def _read_pairs(given: object) -> tuple[DeclaredPair, ...]:
    pairs: dict[str, DeclaredPair] = {}
    for number, item in enumerate(read_list(given, "pairs", MAX_PAIRS), 1):
        with placed(item, f"Pair {number}"):
            pair = DeclaredPair.from_json(item)
            if pairs.setdefault(pair.name, pair) is not pair:
                message = f"Two pairs are named {pair.name}. Give each a name of its own."
                raise InputError(message, field="name")
    return tuple(pairs.values())


def _merged_group(fields: Mapping[str, Any], group: str, names: tuple[str, ...]) -> object:
    inner, beside = fields.get(group, {}), {name: fields[name] for name in names if name in fields}
    if not isinstance(inner, Mapping):
        return inner
    if twice := sorted(inner.keys() & beside.keys()):
        message = f"{twice[0]} is given both in {group} and beside it. Keep one."
        raise InputError(message, field=twice[0])
    return {**inner, **beside}


def default_pair_name(request: CheckRequest) -> str:
    model = request.model if isinstance(request.model, str) else "config.json"
    length = request.settings.max_model_len
    at = f" at {length}" if length else ""
    engine = " ".join(filter(None, (request.engine, request.engine_version)))
    name = f"{model[-100:]} on {request.hardware.count} × {request.hardware.gpu[:40]}{at}"
    return f"{name} ({engine[:30]})" if engine else name
