"""What an audit asks of each of its targets."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

from kvdash.audits.rules.finding import COULD_NOT_LOOK, TITLES
from kvdash_inference.advice.request import read_engine, read_name, read_object
from kvdash_inference.advice.search.demand import MAX_USERS
from kvdash_inference.capacity.setting_values import MAX_MODEL_LEN, count_up_to, one_of
from kvdash_inference.engines.base import SizedEngine
from kvdash_inference.engines.registry import USUAL_ENGINE
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_number
from kvdash_inference.speed.limits import LatencyLimits, Statistic, parse_limit_ms, parse_percentile
from kvdash_inference.speed.load import LOAD_FIELDS, Load

UPGRADE_EXAMPLE = '"0.36.0" for vLLM, or "vllm 0.36.0, sglang 1.0.1"'
IGNORABLE = tuple(kind for kind in TITLES if kind != COULD_NOT_LOOK)


@dataclass(frozen=True)
class Policy:
    least_context: int | None = None
    least_users: int | None = None
    """Requests at once, each of the least context, or else of the whole length."""
    least_headroom: float | None = None
    """The share of the cache that those users leave free."""
    ttft_ms: float = 5000
    tpot_ms: float | None = None
    percentile: Statistic = "p90"
    request_rate: float | None = None
    """What it must be able to serve within those limits."""
    input_len: int | None = None
    output_len: int | None = None
    """Left out, those of the target's own requests."""
    upgrade_to: str | None = None
    """Such as `0.36, sglang 1.0`. A version that names no engine is of the usual one."""
    fills_within_days: int = 14
    most_drift: float = 0.1
    ignore: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, given: object) -> "Policy":
        fields = read_object(given or {}, "policy", list(_PARSERS), '{"least_context": 8192}')
        for name, other in (("input_len", "output_len"), ("output_len", "input_len")):
            if name in fields and other not in fields:
                raise InputError(f"With {name}, give {other} too.", field=other)
        return cls(**{name: _PARSERS[name](value, field=name) for name, value in fields.items()})

    def upgrade_of(self, engine: SizedEngine) -> str | None:
        return _read_upgrades(self.upgrade_to).get(engine.name) if self.upgrade_to else None

    @property
    def limits(self) -> LatencyLimits:
        return LatencyLimits(self.ttft_ms, self.tpot_ms or inf, self.percentile)

    @property
    def load(self) -> Load | None:
        """Where it names the lengths. Without a rate, one request at a time."""
        if not (self.input_len and self.output_len):
            return None
        clients = None if self.request_rate else 1
        return Load(self.input_len, self.output_len, max_concurrency=clients, request_rate=self.request_rate)

    @property
    def needs_hardware(self) -> bool:
        """Whether it asks for something that traffic alone cannot show."""
        return any((self.least_context, self.least_users, self.least_headroom, self.request_rate, self.upgrade_to))

    def to_json(self) -> dict[str, Any]:
        """Only what was set."""
        fields = {name: value for name, value in vars(self).items() if value != getattr(Policy, name)}
        return fields | ({"ignore": list(self.ignore)} if self.ignore else {})


def parse_share(value: object, *, field: str) -> float:
    if (share := parse_number(value, field=field)) >= 1:
        message = f"{field} must be a share below 1, such as 0.2 or 20%, not {value}."
        raise InputError(message, field=field)
    return share


def parse_words(given: object, *, field: str) -> tuple[str, ...]:
    """A list of names, or one text with commas between them."""
    words = re.split(r"[,\n]", given) if isinstance(given, str) else given
    if not isinstance(words, list | tuple) or len(words) > 1000:
        raise InputError(f"{field} must be a list of at most 1,000 names.", field=field)
    named = (word for word in words if not isinstance(word, str) or word.strip())
    return tuple(dict.fromkeys(read_name(word, field, "hold names") for word in named))


def _parse_version(value: object, *, field: str) -> str:
    text = read_name(value, field, f"be versions as text, such as {UPGRADE_EXAMPLE}")
    try:
        _read_upgrades(text)
    except InputError as error:
        raise InputError(str(error), field=field) from error
    return text


def _read_upgrades(text: str) -> dict[str, str]:
    upgrades: dict[str, str] = {}
    for part in filter(str.strip, re.split("[,;]", text)):
        *name, version = re.split(r"[\s=:]+", part.strip(), maxsplit=1)
        engine, number = read_engine({"engine": name[0] if name else USUAL_ENGINE.name, "engine_version": version})
        if not (engine and number) or upgrades.setdefault(engine, number) != number:
            raise InputError(f"Give one version for each engine that has versions, such as {UPGRADE_EXAMPLE}.")
    return upgrades


def _parse_kinds(value: object, *, field: str) -> tuple[str, ...]:
    parse = one_of({kind: kind for kind in IGNORABLE})
    return tuple(parse(word, field=field) for word in parse_words(value, field=field))


_PARSERS: dict[str, Callable[..., Any]] = {
    "least_context": count_up_to(MAX_MODEL_LEN),
    "least_users": count_up_to(MAX_USERS),
    "least_headroom": parse_share,
    "ttft_ms": parse_limit_ms,
    "tpot_ms": parse_limit_ms,
    "percentile": parse_percentile,
    **{name: LOAD_FIELDS[name].type.parse for name in ("request_rate", "input_len", "output_len")},
    "upgrade_to": _parse_version,
    "fills_within_days": count_up_to(365),
    "most_drift": parse_share,
    "ignore": _parse_kinds,
}
