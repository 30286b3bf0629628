"""A load as it is asked for. Its fields have the names of `vllm bench serve`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from kvdash_inference.capacity import setting_values as types
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_count, parse_number

MAX_CLIENTS = 1_000_000
MAX_PROMPTS = 1_000_000_000
RATES_PER_S = 1e-6, 1e6
ARRIVALS = ("max_concurrency", "request_rate", "burst")
"""A load has exactly one of these."""


def _parse_rate(value: object, *, field: str) -> float:
    if str(value).strip().lower() == "inf":
        message = f"For a {field} of inf, give burst: the number of requests that are sent at once."
        raise InputError(message, field=field)
    rate = parse_number(value, field=field)
    if not RATES_PER_S[0] <= rate <= RATES_PER_S[1]:
        message = f"{field} must be above 0 and at most {RATES_PER_S[1]:,.0f} a second, not {rate:g}."
        raise InputError(message, field=field)
    return rate


def _parse_share(value: object, *, field: str) -> float:
    share = parse_number(value, field=field)
    if not 0 <= share <= 1:
        raise InputError(f"{field} must be from 0 to 1, such as 0.5, not {share:g}.", field=field)
    return share


class LoadField(NamedTuple):
    type: types.ValueType
    help: str
    left_out: str = ""


def _field(*arguments: Any, **default: Any) -> Any:
    return field(metadata={"load": LoadField(*arguments)}, **default)


_TOKENS, _CLIENTS = types.tokens(types.MAX_MODEL_LEN), types.count(MAX_CLIENTS)
_RATE = types.FRACTION._replace(parse=_parse_rate)
_SHARE = types.FRACTION._replace(parse=_parse_share)
_PREFIX = _TOKENS._replace(parse=parse_count)


@dataclass(frozen=True)
class Load:
    """On all replicas and data-parallel ranks together."""

    input_len: int = _field(_TOKENS, "Tokens in a prompt, on average.")
    output_len: int = _field(_TOKENS, "Tokens in an answer, on average.")
    max_concurrency: int | None = _field(_CLIENTS, "Clients that each send again when answered.", default=None)
    request_rate: float | None = _field(_RATE, "Requests a second, at random times.", default=None)
    burst: int | None = _field(_CLIENTS, "Requests that are all sent at once.", default=None)
    num_prompts: int | None = _field(
        types.count(MAX_PROMPTS), "Requests in the whole run.", "a steady state", default=None
    )
    range_ratio: float = _field(_SHARE, "Lengths vary evenly within this share of their mean.", "0", default=0)
    shared_prefix_len: int = _field(_PREFIX, "Tokens with which every prompt begins.", "0", default=0)
    acceptance_rate: float | None = _field(
        _SHARE, "Under speculation, the share of drafted tokens that is accepted.", "not known", default=None
    )

    @classmethod
    def from_json(cls, given: object) -> "Load":
        if not isinstance(given, Mapping):
            example = '{"input_len": 1024, "output_len": 128, "request_rate": 5}'
            raise InputError(f"The load must be an object, such as {example}.", field="load")
        values = {}
        for name, value in given.items():
            if name not in LOAD_FIELDS:
                message = f"The load has no field {name!r:.64}. Its fields are {', '.join(LOAD_FIELDS)}."
                raise InputError(message, field="load")
            if value is not None and value != "":
                values[name] = LOAD_FIELDS[name].type.parse(value, field=name)
        _require_whole(values)
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}

    @property
    def clients(self) -> int | None:
        """The most requests that are ever under way; None for an open loop."""
        most = self.max_concurrency or self.burst
        return most and min(most, self.num_prompts or most)

    @property
    def requests(self) -> int | None:
        """None for a steady state."""
        return self.burst or self.num_prompts

    def __str__(self) -> str:
        if self.request_rate:
            arrivals = f"{self.request_rate:,.10g} request{'s' * (self.request_rate != 1)} a second"
        elif self.burst:
            arrivals = f"{self.burst:,} request{'s' * (self.burst > 1)} at once"
        else:
            arrivals = f"{self.clients:,} client{'s' * (self.clients != 1)}"
        return f"{arrivals}, {self.input_len:,} tokens in and {self.output_len:,} out"


LOAD_FIELDS: dict[str, LoadField] = {each.name: each.metadata["load"] for each in fields(Load)}


def _require_whole(values: Mapping[str, Any]) -> None:
    for name in ("input_len", "output_len"):
        if name not in values:
            raise InputError(f"A load needs {name}: {LOAD_FIELDS[name].help.lower()}", field=name)
    arrivals = [name for name in ARRIVALS if name in values]
    if len(arrivals) != 1:
        instead = f", not {' and '.join(arrivals)}" if arrivals else ""
        message = f"A load needs one of max_concurrency, request_rate or burst{instead}."
        raise InputError(message, field=arrivals[-1] if arrivals else ARRIVALS[0])
    if "burst" in values and values.get("num_prompts", values["burst"]) != values["burst"]:
        message = "A burst is the whole run. Leave num_prompts out, or give max_concurrency instead."
        raise InputError(message, field="num_prompts")
    if not 0 <= values.get("shared_prefix_len", 0) < values["input_len"]:
        message = f"shared_prefix_len is a part of the prompt: from 0 to {values['input_len'] - 1:,}."
        raise InputError(message, field="shared_prefix_len")
