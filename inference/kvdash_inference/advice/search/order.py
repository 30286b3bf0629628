"""The order of set-ups, which is known before any of them is checked."""

from typing import NamedTuple

from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.layouts import complexity, why_unusual
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.capacity.parallel import Parallelism


class SetupOrder(NamedTuple):
    """Less is better, field by field."""

    is_unpriced: bool
    cost_per_hour: float
    is_unusual: bool
    cards: int
    card_bytes: int
    rounds_cache: bool
    stages: int
    complexity: int
    replicas: int


def order_of(demand: Demand, offer: Offer, split: Parallelism, cache_dtype: str | None, replicas: int) -> SetupOrder:
    cards = replicas * split.ranks
    cost = offer.cost_per_hour(cards)
    is_unusual = bool(why_unusual(split, offer.device, demand.settings))
    card_bytes, rounds_cache = offer.device.memory_bytes, cache_dtype == "fp8"
    layout = split.pipeline, complexity(split), replicas
    return SetupOrder(cost is None, cost or 0, is_unusual, cards, card_bytes, rounds_cache, *layout)
