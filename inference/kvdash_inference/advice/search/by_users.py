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


class LayoutBound(NamedTuple):
    size: tuple[int, int, int]
    """The fewest cards that it could take, its stages and its complexity. Less is better."""
    is_usual: bool
    stage: StageLayout


def setups_for_users(space: SearchSpace, users: int) -> list[Setup]:
    """On a card that is not the operator's, unusual layouts are a last resort."""
    found = [setup for offer in space.offers for setup in _on_card(space, offer, users, offer.is_operators)]
    others = (offer for offer in space.offers if not offer.is_operators)
    return found or [setup for offer in others for setup in _on_card(space, offer, users, True)]


def _on_card(space: SearchSpace, offer: Offer, users: int, tries_unusual: bool) -> list[Setup]:
    """Plain tensor parallelism at every size, and any other layout that may be the card's best.

    Each cache format has a best usual layout. An unusual one can come before that only by its cost.
    """
    found: dict[tuple[Parallelism, str], Setup] = {}
    best: dict[str | None, tuple[int, int, int]] = {}
    bounds = sorted(_bounds(space, offer, users), key=attrgetter("size"))
    for size, usual, stage in sorted(bounds, key=lambda bound: not bound.is_usual):
        if not (usual or tries_unusual):
            break
        _, depth, kinds = size
        to_beat = best.get(stage.cache_dtype)
        if to_beat and (depth > 1 or kinds) and (size >= to_beat or (not usual and offer.price_per_hour is None)):
            continue
        replica = space.replica(offer, stage, depth, users)
        setup = replica and replica.with_replicas(ceil_div(users, replica.result.running_users))
        if setup and (setup.is_owned or not space.demand.only_owned):
            # An engine may take fp8 unasked, and then two formats give one set-up.
            found.setdefault((setup.split, setup.cache_dtype), setup)
            size = setup.gpu_count, depth, kinds
            best[stage.cache_dtype] = min(size, to_beat or size)
    return list(found.values())


def _bounds(space: SearchSpace, offer: Offer, users: int) -> Iterator[LayoutBound]:
    sequences = space.demand.settings.max_num_seqs or MOST_SEQUENCES
    for stage in space.distinct_stages_on(offer):
        ranks, kinds, admitted = stage.split.ranks, complexity(stage.split), sequences * stage.split.data
        for depth, most_users in space.depths_on(offer, stage):
            cards = ranks * depth * ceil_div(users, min(most_users, admitted))
            is_usual = not why_unusual(stage.split_at(depth), offer.device, space.demand.settings)
            yield LayoutBound((cards, depth, kinds), is_usual, stage)
