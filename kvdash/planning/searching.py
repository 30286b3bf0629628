"""Searches as the web asks them: with the stored prices and cards, and an address to share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from django.db.models import Count, Max
from django.urls import reverse

from kvdash.planning.links import model_field, query_string
from kvdash.planning.models import Replay
from kvdash.profiles.lookup import StoredLookup
from kvdash.profiles.models import SavedMeasurement, SpeedMeasurement
from kvdash_inference.advice.request import read_engine, read_name
from kvdash_inference.advice.search.answer import Plan
from kvdash_inference.advice.search.demand import Demand, read_context
from kvdash_inference.advice.search.grid import (
    MAX_CARDS,
    MAX_COUNT,
    MAX_MODELS,
    POPULAR_CARDS,
    POPULAR_MODELS,
    ModelGrid,
)
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.plan import search_engines
from kvdash_inference.advice.search.traffic import SearchTraffic
from kvdash_inference.capacity.setting_values import count_up_to
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device

_MAX_ID = 2**63 - 1


@dataclass(frozen=True)
class _Search:
    """Equal where the answer is."""

    address: str
    shape: ModelShape
    offers: tuple[Offer, ...]
    measurements: tuple[Any, ...]
    """Their count and the time of the last, which change when one is saved or deleted."""
    demand: Demand = field(compare=False)
    lookup: StoredLookup = field(compare=False)


def read_demand(asked: Mapping[str, Any]) -> Demand:
    """`replay` is the id of a replay whose trace stands for the load."""
    fields = {name: value for name, value in asked.items() if name != "replay"}
    if asked.get("replay") in (None, ""):
        return Demand.from_json(fields)
    replay_id = count_up_to(_MAX_ID)(asked["replay"], field="replay")
    return replace(Demand.from_json(fields, _traffic_of(replay_id)), trace_name=str(replay_id))


def _traffic_of(replay_id: int) -> SearchTraffic:
    # Only a trace needs numpy, and a server starts without it.
    from kvdash_inference.replay.packing import unpack
    from kvdash_inference.replay.traffic import TracedTraffic

    if not (replay := Replay.objects.filter(pk=replay_id).first()):
        raise InputError(f"There is no replay {replay_id}. Upload the trace on the Replay page.", field="replay")
    return TracedTraffic.of(unpack(replay.trace.packed))


def find_plans(demand: Demand) -> list[Plan]:
    lookup = StoredLookup()
    offers = (Offer(profile.device, profile.price_per_hour, profile.owned) for profile in lookup.profiles.values())
    shape = lookup.model(demand.model, demand.settings.revision)
    kinds = SavedMeasurement.objects, SpeedMeasurement.objects
    saved = tuple(tuple(kind.aggregate(Count("id"), Max("saved_at")).values()) for kind in kinds)
    return _plans(_Search(plan_url(demand), shape, tuple(offers), saved, demand, lookup))


@lru_cache(maxsize=3)
def _plans(search: _Search) -> list[Plan]:
    """Kept, because sorting, paging and exporting ask the same again."""
    return search_engines(search.demand, search.lookup, search.offers)


def plan_url(demand: Demand) -> str:
    load = demand.traffic and demand.traffic.checked_load
    fields = {
        **model_field(demand.model),
        **(load.to_json() if load else {}),
        "replay": demand.trace_name,
        **demand.limits_json,
        "context": demand.context,
        "users": demand.users,
        "engine": demand.engine,
        "engine_version": demand.engine_version,
        "prices": _by_card(demand.prices),
        "owned": _by_card(demand.owned),
        "only_owned": demand.only_owned or None,
        "gpus_per_node": demand.gpus_per_node,
        "linked_gpus": demand.linked_gpus,
        **demand.settings.to_json(),
    }
    return f"{reverse('planning:plan')}?{query_string(fields)}"


def read_grid(asked: Mapping[str, Any], lookup: StoredLookup) -> ModelGrid:
    """`models` and `gpus` list names. By default, the cards owned and then popular ones."""
    fields = {name: value for name, value in asked.items() if value not in (None, "")}
    engine, engine_version = read_engine(fields)
    owned = [profile.name for profile in lookup.profiles.values() if profile.owned]
    gpus = _names(fields, "gpus", MAX_CARDS)
    usual = (*owned, *POPULAR_CARDS)[:MAX_CARDS]
    devices = dict.fromkeys(_gpu(name, lookup) for name in gpus or usual)
    return ModelGrid(
        models=_names(fields, "models", MAX_MODELS) or POPULAR_MODELS,
        devices=list(devices),
        context=read_context(fields.get("context", 8192)),
        count=count_up_to(MAX_COUNT)(fields.get("count", 1), field="count"),
        engine=engine,
        engine_version=engine_version,
    )


def _names(fields: Mapping[str, Any], kind: str, most: int) -> Sequence[str]:
    names = dict.fromkeys(read_name(name, kind, "be names") for name in fields.get(kind, ()) if name.strip())
    if len(names) > most:
        raise InputError(f"A grid takes at most {most} {kind}, not {len(names):,}.", field=kind)
    return list(names)


def _gpu(name: str, lookup: StoredLookup) -> Device:
    try:
        device = lookup.device(name)
    except InputError as error:
        raise InputError(str(error), field="gpus") from error
    if device.is_cpu:
        raise InputError("A grid covers GPUs only; leave cpu out.", field="gpus")
    return device


def _by_card(figures: Mapping[str, float]) -> str:
    return "; ".join(f"{card}={figure}" for card, figure in figures.items())
