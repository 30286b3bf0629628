"""What a search is asked: users or a load with its limits, and the operator's prices and cards."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kvdash_inference.advice.request import (
    NODE_FIELDS,
    Hardware,
    ModelReference,
    read_engine,
    read_model_reference,
    read_name,
    read_node,
    read_object,
)
from kvdash_inference.advice.search.traffic import SearchTraffic, SteadyTraffic
from kvdash_inference.capacity.setting_values import MAX_MODEL_LEN, count_up_to, parse_switch
from kvdash_inference.capacity.settings import Settings, parse_settings
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_count, parse_number
from kvdash_inference.speed.limits import LIMIT_FIELDS, LatencyLimits

MAX_USERS = 1_000_000
MAX_NAMED_CARDS = 500
MAX_PRICE = 10**9

_FIELDS = (
    *("model", "context", "users", "load", *LIMIT_FIELDS),
    *("engine", "engine_version", "settings", "prices", "owned", "only_owned", *NODE_FIELDS),
)
_SET_BY_SEARCH = {
    "max_model_len": "Give it as the context.",
    "kv_cache_memory_bytes": "The cache takes what each card has left.",
}
# A comma parts two cards only where a name and its equals sign follow,
# so a decimal comma stays in its figure.
_BETWEEN_CARDS = re.compile(r"[;\n]|,(?=[^,;=]{1,200}=)")
Figure = TypeVar("Figure")


@dataclass(frozen=True)
class Demand:
    model: ModelReference
    context: int | None
    """With traffic, it may be left out for the length of the longest request."""
    users: int | None
    """Requests that hold a whole context at the same time."""
    traffic: SearchTraffic | None = None
    """A demand has this or `users`."""
    limits: LatencyLimits = LatencyLimits()  # noqa: RUF009 (a tuple)
    trace_name: str | None = None
    """Under which the caller finds a trace again."""
    engine: str | None = None
    engine_version: str | None = None
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    """What every set-up runs with. A parallel size or cache dtype set here is not searched."""
    prices: Mapping[str, float] = field(default_factory=dict)
    """Of one card for an hour, in the operator's currency."""
    owned: Mapping[str, int] = field(default_factory=dict)
    only_owned: bool = False
    gpus_per_node: int | None = None
    linked_gpus: int | None = None
    """Both for every card, in place of the catalogue's."""

    @classmethod
    def from_json(cls, given: object, trace: SearchTraffic | None = None) -> "Demand":
        example = '{"model": "Qwen/Qwen3-8B", "context": 8192, "users": 50}'
        fields = read_object(given, "search", _FIELDS, example)
        model = read_model_reference(fields.get("model"))
        engine, engine_version = read_engine(fields)
        _require_one_question(fields, has_trace=trace is not None)
        traffic = SteadyTraffic.from_json(fields["load"]) if "load" in fields else trace
        return cls(
            model=model,
            context=read_context(fields.get("context")) if "context" in fields or not traffic else None,
            users=None if traffic else count_up_to(MAX_USERS)(fields["users"], field="users"),
            traffic=traffic,
            limits=LatencyLimits.from_json(fields),
            engine=engine,
            engine_version=engine_version,
            settings=_read_settings(fields.get("settings")),
            prices=read_prices(fields.get("prices", {})),
            owned=_read_by_card(fields.get("owned", {}), "owned", parse_count),
            only_owned=parse_switch(fields.get("only_owned", False), field="only_owned"),
            **read_node(fields),
        )

    def hardware(self, gpu: str, count: int) -> Hardware:
        return Hardware(gpu, count, None, self.gpus_per_node, self.linked_gpus)

    @property
    def fixes_steps(self) -> bool:
        """Whether the tokens of a step are given, or follow from the context."""
        return bool(self.settings.max_num_batched_tokens) or self.settings.enable_chunked_prefill is False

    @property
    def limits_json(self) -> dict[str, Any]:
        """Those that were given, as `from_json` takes them."""
        named = zip(LIMIT_FIELDS, self.limits, LatencyLimits(), strict=True)
        return {name: value for name, value, default in named if value != default}

    def __str__(self) -> str:
        """As it follows the model's name."""
        if not self.traffic:
            return f"at {self.context:,} tokens, {self.users:,} at once"
        return "; ".join(filter(None, (f"with {self.traffic}", str(self.limits))))


def _require_one_question(fields: Mapping[str, Any], *, has_trace: bool) -> None:
    asked = {"users": "users" in fields, "a load": "load" in fields, "a trace": has_trace}
    given = [name for name, is_given in asked.items() if is_given]
    if not given:
        message = "Give a load (input_len, output_len and request_rate), or users and their context."
        raise InputError(message, field="users")
    if len(given) > 1:
        raise InputError(f"Give {given[0]} or {given[1]}, not both.", field="users" if asked["users"] else "load")
    if asked["users"] and (limit := next((name for name in LIMIT_FIELDS if name in fields), None)):
        message = f"{limit} needs a load. In place of users, give input_len, output_len and request_rate."
        raise InputError(message, field=limit)


def read_context(given: object) -> int:
    return count_up_to(MAX_MODEL_LEN)(given, field="context")


def read_prices(given: object) -> dict[str, float]:
    return _read_by_card(given, "prices", _parse_price)


def _read_settings(given: Any) -> Settings:
    settings = parse_settings(given)
    for name, way_out in _SET_BY_SEARCH.items():
        if getattr(settings, name) is not None:
            raise InputError(f"A search takes no {name}. {way_out}", field=name)
    return settings


def _read_by_card(given: object, name: str, parse: Callable[..., Figure]) -> dict[str, Figure]:
    if isinstance(given, str):
        given = _split_by_card(given, name)
    if not isinstance(given, Mapping) or len(given) > MAX_NAMED_CARDS:
        message = f'{name} must give a figure for up to {MAX_NAMED_CARDS} cards: {{"L40S": 2}}.'
        raise InputError(message, field=name)
    return {read_name(card, name, "name each card"): parse(value, field=name) for card, value in given.items()}


def _split_by_card(text: str, name: str) -> dict[str, str]:
    """From `L40S=1.10, H100=2.50`."""
    figures: dict[str, str] = {}
    for part in filter(None, map(str.strip, _BETWEEN_CARDS.split(text))):
        card, equals, figure = (word.strip() for word in part.partition("="))
        if not equals:
            message = f"{name} takes a figure for each card, as in L40S=2, not {part!r:.64}."
            raise InputError(message, field=name)
        if figures.setdefault(card, figure) != figure:
            raise InputError(f"{name} has two figures for {card:.64}. Keep one.", field=name)
    return figures


def _parse_price(value: object, *, field: str) -> float:
    price = parse_number(value.strip(" $€£¥") if isinstance(value, str) else value, field=field)
    if price > MAX_PRICE:
        message = f"A price can be at most {MAX_PRICE:,} an hour, not {price:g}."
        raise InputError(message, field=field)
    return price
