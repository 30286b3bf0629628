"""The search for the set-ups that serve a demand, cheapest first."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.default_engine import with_default_engine
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.advice.search.answer import Plan
from kvdash_inference.advice.search.by_traffic import TrafficSearch
from kvdash_inference.advice.search.by_users import setups_for_users
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.offers import Offer, list_offers
from kvdash_inference.advice.search.setup import first_choice
from kvdash_inference.advice.search.space import ANY_CARD, SearchSpace
from kvdash_inference.engines.registry import DEFAULT_ENGINES, OWN_ENGINE, USUAL_ENGINE
from kvdash_inference.errors import InputError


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
    split = demand.settings.parallelism()
    # Groups and shared contexts are made of tensor-parallel ranks, so the probe needs as many.
    split = split._replace(tensor=demand.settings.tensor_parallel_size or max(split.attention_data, split.context))
    settings = replace(demand.settings, **split.to_settings())
    hardware = demand.hardware(largest.device.name, split.ranks)
    probe = CheckRequest(demand.model, hardware, settings, demand.engine, demand.engine_version)
    checker = Checker(probe, lookup, devices=[offer.device for offer in offers])
    demand = _with_context(demand, checker.model_limit(probe))
    probe = probe.with_settings(max_model_len=demand.context)
    # What is wrong on the largest card is wrong on all, and is an error, not an empty result.
    probed = checker.answer(probe)
    if probed.objection:
        return Plan(demand, probed, [])
    space = SearchSpace(demand, offers, checker, probe)
    if demand.traffic:
        by_traffic = TrafficSearch(space, demand.traffic)
        if not (setups := by_traffic.setups()):
            return Plan(demand, probed, [], offers=offers, too_slow=by_traffic.tried)
    else:
        setups = setups_for_users(space, demand.users or 1)
    setups.sort(key=attrgetter("order"))
    first = setups.index(first_choice(setups)) if setups else 0
    return Plan(demand, probed, setups[first:], setups[:first], offers)


def _with_context(demand: Demand, model_limit: int) -> Demand:
    if demand.context and demand.context > model_limit:
        message = f"{demand.context:,} tokens are more than the model's limit of {model_limit:,}."
        raise InputError(message, field="context")
    if not demand.traffic:
        return demand
    traffic = demand.traffic.within(demand.context or model_limit)
    return replace(demand, traffic=traffic, context=demand.context or min(traffic.longest_tokens, model_limit))


def for_default_engine(demand: Demand, lookup: Lookup) -> Demand:
    """With its engine named."""
    hardware = Hardware(ANY_CARD, demand.settings.parallelism().ranks)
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
