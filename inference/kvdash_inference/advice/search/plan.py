"""Every set-up that serves a demand, cheapest first."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.default_engine import with_default_engine
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.offers import Offer, list_offers
from kvdash_inference.advice.search.replica import size_replica, with_measurements
from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.capacity.parallel import Parallelism, tensor_parallel_obstacle
from kvdash_inference.capacity.result import CheckResult, Notice
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engines.registry import DEFAULT_ENGINES, OWN_ENGINE, USUAL_ENGINE
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB

TENSOR_SIZES = (1, 2, 4, 8)
PIPELINE_SIZES = (1, 2, 3, 4, 8)
_ANY_CARD = "H100-80GB"


@dataclass(frozen=True)
class Plan:
    demand: Demand
    probed: CheckResult
    """The check of one card, which shows what would stand in the way on any."""
    setups: list[Setup]

    @property
    def engine(self) -> str:
        return self.probed.engine

    @property
    def engine_version(self) -> str | None:
        return self.probed.engine_version

    @property
    def is_unknown(self) -> bool:
        """Whether it found nothing only because no verdict can be given."""
        return bool(not self.setups and self.probed.obstacle and not self.probed.objection)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        if self.setups:
            return self.setups[0].result.warnings
        if self.is_unknown:
            return (Notice(self.probed.uncounted[0].code, self.why_empty, "unknown"),)
        return (self.probed.objection,) if self.probed.objection else ()

    @property
    def why_empty(self) -> str:
        if self.probed.obstacle:
            return self.probed.obstacle
        most = TENSOR_SIZES[-1] * PIPELINE_SIZES[-1]
        cards = "the cards that you own" if self.demand.only_owned else f"up to {most} cards a replica"
        return (
            f"Nothing serves this on {cards}. Try a shorter context, fewer users, a quantised "
            "checkpoint, or fewer fixed settings."
        )

    def to_json(self, limit: int | None = None) -> dict[str, Any]:
        reach = self.setups[0].reach() if self.setups else []
        return {
            "engine": self.engine,
            "engine_version": self.engine_version,
            "context": self.demand.context,
            "users": self.demand.users,
            "count": len(self.setups),
            "setups": [setup.to_json() for setup in self.setups[:limit]],
            "reach": [{"users": users, "context": context} for users, context in reach],
            "warnings": [warning.to_json() for warning in self.warnings],
        }


def search(demand: Demand, lookup: Lookup, known: Iterable[Offer] = ()) -> Plan:
    """For the named or the default engine. `known` are the operator's cards, prices and counts."""
    offers = list_offers(demand, lookup, known)
    nvidias = [offer for offer in offers if not offer.device.is_rocm]
    if not (nvidias or demand.engine):
        demand = replace(demand, engine=USUAL_ENGINE.name)
    demand = for_default_engine(demand, lookup)
    if demand.engine == OWN_ENGINE.name:
        offers = nvidias or offers
    largest = max(offers, key=lambda offer: (offer.device.kind == "cuda", offer.device.memory_bytes))
    given = demand.settings
    probe = _request(demand, largest, _settings(demand, given.parallelism(), given.kv_cache_dtype))
    checker = Checker(probe, lookup, devices=[offer.device for offer in offers])
    # What is wrong on the largest card is wrong on all, and is an error, not an empty result.
    probed = checker.answer(probe)
    if demand.context > (limit := checker.model_limit(probe)):
        message = f"{demand.context:,} tokens are more than the model's limit of {limit:,}."
        raise InputError(message, field="context")
    if probed.objection:
        return Plan(demand, probed, [])
    variants = list(_variants(demand, checker))
    splits = {settings.parallelism() for by_depth in variants for settings in by_depth}
    checker_for = with_measurements(checker, probe, splits)
    setups: list[Setup] = []
    for offer in offers:
        setups += _setups_on(offer, demand, checker_for, variants, probed.weights_bytes)
    usable = (setup for setup in setups if setup.is_owned or not demand.only_owned)
    ordered = sorted(usable, key=attrgetter("order"))
    return Plan(demand, probed, ordered)


def for_default_engine(demand: Demand, lookup: Lookup) -> Demand:
    """With its engine named."""
    hardware = Hardware(_ANY_CARD, demand.settings.parallelism().ranks)
    probe = CheckRequest(demand.model, hardware, demand.settings, demand.engine)
    return replace(demand, engine=with_default_engine(probe, lookup).sized_engine.name)


def search_engines(demand: Demand, lookup: Lookup, known: Sequence[Offer] = ()) -> list[Plan]:
    """For the named engine, or where none is named, for each that accepts the demand."""
    plans, rejections = [], []
    for engine in [demand.engine] if demand.engine else [each.name for each in DEFAULT_ENGINES]:
        try:
            plans.append(search(replace(demand, engine=engine), lookup, known))
        except InputError as error:
            rejections.append(error)
    if not plans:
        raise rejections[0]
    return plans


def best_of_each_card(setups: Iterable[Setup]) -> list[Setup]:
    best: dict[tuple[str, str], Setup] = {}
    for setup in setups:
        best.setdefault((setup.offer.device.name, setup.result.engine), setup)
    return list(best.values())


def _variants(demand: Demand, checker: Checker) -> Iterator[list[Settings]]:
    """For each tensor size and cache format that the demand leaves open, settings by depth."""
    given, shape = demand.settings, checker.shape
    fixed_format = given.kv_cache_dtype or shape.kv_cache_dtype
    depths = [given.pipeline_parallel_size] if given.pipeline_parallel_size else PIPELINE_SIZES
    for tp in [given.tensor_parallel_size] if given.tensor_parallel_size else TENSOR_SIZES:
        split = given.parallelism()._replace(tensor=tp)
        if not tensor_parallel_obstacle(shape, tp):
            for cache_dtype in [given.kv_cache_dtype] if fixed_format else (None, "fp8"):
                yield [_settings(demand, split._replace(pipeline=pp), cache_dtype) for pp in depths]


def _setups_on(
    offer: Offer,
    demand: Demand,
    checker_for: Callable[[CheckRequest], Checker],
    variants: Iterable[list[Settings]],
    weights_bytes: int,
) -> Iterator[Setup]:
    room_bytes = offer.device.memory_bytes + demand.settings.cpu_offload_gb * GIB
    joined = max(offer.device.linked_devices, offer.device.node_devices)
    widest = demand.settings.tensor_parallel_size or joined
    usual_format = None
    for by_depth in variants:
        for settings in by_depth:
            if usual_format and settings.kv_cache_dtype == usual_format:
                break  # the engine takes it unasked, so these set-ups were tried already
            split = settings.parallelism()
            # Across a network, an all-reduce in every layer is too slow to propose.
            if split.tensor > widest or weights_bytes > split.ranks * room_bytes:
                continue
            request = _request(demand, offer, settings)
            checker = checker_for(request)
            if replica := size_replica(checker, request, demand.users):
                yield Setup.for_users(demand.users, offer, replica, checker)
                _, result = replica
                if settings.kv_cache_dtype is None:
                    usual_format = result.settings["kv_cache_dtype"]
                if result.users >= demand.users or result.users > result.running_users:
                    break  # further stages would add cards, and no users


def _settings(demand: Demand, split: Parallelism, cache_dtype: str | None) -> Settings:
    searched = {"kv_cache_dtype": cache_dtype, **split.to_settings()}
    return replace(demand.settings, max_model_len=demand.context, **searched)


def _request(demand: Demand, offer: Offer, settings: Settings) -> CheckRequest:
    hardware = Hardware(offer.device.name, settings.parallelism().ranks)
    return CheckRequest(demand.model, hardware, settings, demand.engine, demand.engine_version)
