"""The set-ups that hold so many users' contexts at once."""

from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from kvdash_inference.advice.search.layouts import complexity, why_unusual
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.replica import MOST_SEQUENCES
from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.advice.search.space import SearchSpace, StageLayout
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.rounding import ceil_div


class LayoutSize(NamedTuple):
    """Less is better, field by field."""

    cards: int
    rounds_cache: bool
    stages: int
    complexity: int


class LayoutBound(NamedTuple):
    size: LayoutSize
    """With the fewest cards that it could take."""
    is_unusual: bool
    stage: StageLayout


def setups_for_users(space: SearchSpace, users: int) -> list[Setup]:
    """On a card that is not the operator's, unusual layouts are a last resort."""
    found = [setup for offer in space.offers for setup in _on_card(space, offer, users, offer.is_operators)]
    others = (offer for offer in space.offers if not offer.is_operators)
    return found or [setup for offer in others for setup in _on_card(space, offer, users, True)]


def _on_card(space: SearchSpace, offer: Offer, users: int, tries_unusual: bool) -> list[Setup]:
    """Each layout that may be the card's best. On the operator's cards, each cache format has a best."""
    found: dict[tuple[Parallelism, str], Setup] = {}
    best: dict[str | None, LayoutSize] = {}
    for bound in sorted(_bounds(space, offer, users, tries_unusual), key=attrgetter("is_unusual", "size")):
        size, _, stage = bound
        contest = stage.cache_dtype if offer.is_operators else None
        to_beat = min(best.values(), default=None) if bound.is_unusual else best.get(contest)
        if to_beat and not _is_worth_listing(bound, to_beat, offer):
            continue
        replica = space.replica(offer, stage, size.stages, users)
        setup = replica and replica.with_replicas(ceil_div(users, replica.result.running_users))
        if setup and (setup.is_owned or not space.demand.only_owned):
            # An engine may take fp8 unasked, and then two formats give one set-up.
            found.setdefault((setup.split, setup.cache_dtype), setup)
            size = size._replace(cards=setup.gpu_count)
            best[contest] = min(size, best.get(contest, size))
    return list(found.values())


def _is_worth_listing(bound: LayoutBound, best: LayoutSize, offer: Offer) -> bool:
    """The operator's cards get plain tensor parallelism at every size. Only a price argues for an unusual layout."""
    if bound.size.stages == 1 and not bound.size.complexity:
        return offer.is_operators or bound.size <= best
    return bound.size < best and not (bound.is_unusual and offer.price_per_hour is None)


def _bounds(space: SearchSpace, offer: Offer, users: int, tries_unusual: bool) -> Iterator[LayoutBound]:
    sequences = space.demand.settings.max_num_seqs or MOST_SEQUENCES
    for stage in space.distinct_stages_on(offer):
        ranks, kinds, admitted = stage.split.ranks, complexity(stage.split), sequences * stage.split.data
        for depth, most_users in space.depths_on(offer, stage):
            is_unusual = bool(why_unusual(stage.split_at(depth), offer.device, space.demand.settings))
            if is_unusual and not tries_unusual:
                break  # and so is any deeper pipeline
            cards = ranks * depth * ceil_div(users, min(most_users, admitted))
            yield LayoutBound(LayoutSize(cards, stage.cache_dtype == "fp8", depth, kinds), is_unusual, stage)
