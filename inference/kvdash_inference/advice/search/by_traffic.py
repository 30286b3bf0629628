"""The set-ups that hold a load or a trace within its limits.

A simulation takes as long as ten checks with their bounds. So at first only each card's most
promising layouts are simulated. Then every other layout is, unless a bound shows that it cannot
come before the best so far. That makes the first set-up the cheapest of all.
"""

from bisect import bisect_left
from collections.abc import Iterator
from math import ceil, inf
from operator import attrgetter

from kvdash_inference.advice.request import MAX_REPLICAS
from kvdash_inference.advice.search.candidate import STEP_TOKENS, Candidate
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.order import SetupOrder, order_of
from kvdash_inference.advice.search.replica import USUAL_SEQUENCES
from kvdash_inference.advice.search.setup import Setup, best_of_each_card
from kvdash_inference.advice.search.space import SearchSpace, StageLayout
from kvdash_inference.advice.search.traffic import SearchTraffic
from kvdash_inference.capacity.parallel import Parallelism

_LEADING_CARDS, _LAYOUTS_OF_LEADERS = 3, 3
_UNROUNDED_ROWS = 8
# So many times the cheapest set-up's cost, the fewest cards of any, and the cards of a card's best.
_DEAREST, _OUTCLASSED, _WIDER_CARDS = 1.5, 5, 2
# At first a set-up may have this share more replicas than it needs.
_FIRST_PASS_WITHIN = 0.1
# Where the cache takes less than this from a replica's rate, further stages gain little.
_CRAMPED = 1.5
# No layout is so many times as fast as the card's best promising one with a cache of no limit.
_MOST_GAIN = 1.5
_SLOWEST_TPOT_MS = 200


class TrafficSearch:
    def __init__(self, space: SearchSpace, traffic: SearchTraffic) -> None:
        self._space, self._traffic = space, traffic
        self._candidates: dict[tuple[str, StageLayout, int, int | None], Candidate | None] = {}
        self._found: dict[tuple[str, Parallelism, str], Setup] = {}
        self._best: SetupOrder | None = None
        self._best_usual: dict[str | None, SetupOrder] = {}
        """By the card's name, and under None on any."""
        load, tpot_ms = traffic.load, min(space.demand.limits.tpot_ms, _SLOWEST_TPOT_MS)
        under_way = load.clients or (load.request_rate or 0) * load.output_len * tpot_ms / 1000
        self._sequences = max(USUAL_SEQUENCES, ceil(2 * under_way))

    def setups(self) -> list[Setup]:
        promising = {offer: self._promising(offer) for offer in self._space.offers if offer.has_known_speed}
        hopeful = sorted(filter(promising.get, promising), key=lambda offer: promising[offer][0].likely_order)
        for place, offer in enumerate(hopeful):
            if not self._is_outclassed(promising[offer][0]):
                self._try_promising(promising[offer], _LAYOUTS_OF_LEADERS if place < _LEADING_CARDS else 1)
        contenders = self._contenders()
        for offer in dict.fromkeys([*self._leading_cards(), *hopeful, *promising]):
            among = offer.device.name if offer in contenders else None
            least_cards = min((each.least_cards_with_room for each in promising[offer]), default=0)
            self._try_all(offer, least_cards / _MOST_GAIN, among)
        for offer in self._leading_cards():
            self._try_wider(offer)
        for setup in best_of_each_card(self._ordered())[:_UNROUNDED_ROWS]:
            self._try_unrounded(setup)
        return self._ordered()

    @property
    def tried(self) -> list[Candidate]:
        """Each of them starts."""
        return list(filter(None, self._candidates.values()))

    def _promising(self, offer: Offer) -> list[Candidate]:
        """With the engine's own length of step, the likely best first."""
        found: list[Candidate] = []
        for stage in self._space.roomiest_stages_on(offer):
            if stage.split.data > 1 < stage.split.tensor and any(each.replica.split.data > 1 for each in found):
                continue  # it lies between two layouts that are here already
            for depth, _ in self._space.depths_on(offer, stage):
                alone = order_of(self._space.demand, offer, stage.split_at(depth), stage.cache_dtype, 1)
                if any(each.likely_order < alone for each in found):
                    break
                if candidate := self._candidate(offer, stage, depth):
                    if candidate.least_cards == inf:
                        break
                    found.append(candidate)
                    if candidate.least_cards < _CRAMPED * candidate.least_cards_with_room:
                        break
        return sorted(found, key=attrgetter("likely_order"))

    def _is_outclassed(self, candidate: Candidate) -> bool:
        """A card that is not the operator's is not listed if it takes far too many."""
        fewest_cards = min((setup.gpu_count for setup in self._found.values()), default=inf)
        return not candidate.replica.offer.is_operators and candidate.least_cards > _OUTCLASSED * fewest_cards

    def _try_promising(self, candidates: list[Candidate], layouts: int) -> None:
        """So many, and any that is likely to take far fewer cards than those that held."""
        best: Setup | None = None
        for place, candidate in enumerate(candidates):
            if best is None or place < layouts or best.gpu_count > _MOST_GAIN * candidate.likely_order.cards:
                most = self._most_replicas(candidate.replica, best.order if best else None)
                best = self._keep(candidate.fewest(most, _FIRST_PASS_WITHIN)) or best

    def _try_all(self, offer: Offer, least_cards: float, among: str | None) -> None:
        """All that could come before the best on the card `among`, or before the best of all."""
        stages = self._space.stages_on(offer)
        rivals = [rival for stage in stages for rival in self._rivals(offer, stage, least_cards, among)]
        # Each that holds leaves less room for the others, so the likely best go first.
        for rival in sorted(rivals, key=attrgetter("least_cards")):
            most = self._most_replicas(rival.replica, self._to_beat(rival.replica.order, among))
            if most == MAX_REPLICAS or rival.holds_with(most):
                self._keep(rival.fewest(most))

    def _rivals(self, offer: Offer, stage: StageLayout, least_cards: float, among: str | None) -> Iterator[Candidate]:
        """The depths and lengths of step that no bound rules out."""
        demand, shallowest = self._space.demand, None
        for depth, _ in self._space.depths_on(offer, stage):
            split = stage.split_at(depth)
            for step_tokens in (None,) if demand.fixes_steps else (None, *STEP_TOKENS):
                fewest = order_of(demand, offer, split, stage.cache_dtype, max(1, ceil(least_cards / split.ranks)))
                to_beat = self._to_beat(fewest, among)
                if to_beat and fewest >= to_beat:
                    if fewest.replicas == 1:
                        return  # and so would any deeper pipeline
                    break
                if not (candidate := self._candidate(offer, stage, depth, step_tokens)):
                    continue
                shallowest = shallowest or candidate
                if (least_cards := max(least_cards, shallowest.least_cards_with_room)) == inf:
                    return
                yield candidate
                if candidate.least_cards == inf and self._traffic.longest_tokens <= min(STEP_TOKENS):
                    return  # a lone prompt is too slow, and has no chunks for further stages to share
                most_cards = split.ranks * self._most_replicas(candidate.replica, to_beat)
                if _MOST_GAIN * most_cards < candidate.least_cards < inf:
                    break  # another length of step will not gain so much

    def _to_beat(self, order: SetupOrder, among: str | None) -> SetupOrder | None:
        """An unusual layout is of interest only as the cheapest of all."""
        return self._best if order.is_unusual else self._best_usual.get(among)

    def _try_wider(self, offer: Offer) -> None:
        """More cards in a replica answer faster, and the chart shows at what cost."""
        best = next(setup for setup in self._ordered() if setup.offer == offer)
        tensor = best.split.tensor
        for stage in self._space.stages_on(offer):
            if stage.split.tensor > tensor and (candidate := self._candidate(offer, stage, stage.depths[0])):
                worthwhile = ceil(_WIDER_CARDS * best.gpu_count / stage.split.ranks)
                most = min(worthwhile, self._most_replicas(candidate.replica, None))
                self._keep(candidate.fewest(most, _FIRST_PASS_WITHIN))
                tensor = stage.split.tensor

    def _try_unrounded(self, setup: Setup) -> None:
        """An fp8 cache costs accuracy, and is not always needed."""
        for stage in self._space.stages_on(setup.offer):
            if stage.cache_dtype is None and stage.split == setup.split._replace(pipeline=1):
                candidate = self._candidate(setup.offer, stage, setup.split.pipeline)
                if candidate and candidate.holds_with(setup.replicas):
                    self._keep(candidate.fewest(setup.replicas, within=inf))

    def _candidate(self, offer: Offer, stage: StageLayout, depth: int, tokens: int | None = None) -> Candidate | None:
        """With steps of so many tokens, or the engine's own."""
        key = offer.device.name, stage, depth, tokens
        if key not in self._candidates:
            usual = self._candidate(offer, stage, depth) if tokens else None
            if usual and usual.replica.result.settings["max_num_batched_tokens"] == tokens:
                return usual
            settings = {"max_num_batched_tokens": tokens} if tokens else {}
            replica = self._space.replica(offer, stage, depth, self._sequences, **settings)
            server = replica and replica.server
            self._candidates[key] = Candidate(replica, server, self._traffic) if replica and server else None
        return self._candidates[key]

    def _most_replicas(self, replica: Setup, to_beat: SetupOrder | None) -> int:
        offer, split = replica.offer, replica.split
        most = self._traffic.load.clients or MAX_REPLICAS
        if self._space.demand.only_owned:
            most = min(most, offer.owned // split.ranks)
        return most if to_beat is None else bisect_left(range(1, most + 1), to_beat, key=replica.order_with)

    def _keep(self, setup: Setup | None) -> Setup | None:
        if setup:
            key = setup.offer.device.name, setup.split, setup.cache_dtype
            self._found[key] = min(self._found.get(key, setup), setup, key=attrgetter("order"))
            self._best = min(self._best or setup.order, setup.order)
            for among in () if setup.order.is_unusual else (None, setup.offer.device.name):
                self._best_usual[among] = min(self._best_usual.get(among, setup.order), setup.order)
        return setup

    def _contenders(self) -> list[Offer]:
        """The cards that an operator might still choose among. Each gets its own best."""
        leaders = best_of_each_card(self._ordered())[:_LEADING_CARDS]
        priced = [setup for setup in leaders if not setup.order.is_unpriced]
        return [each.offer for each in priced if each.order.cost_per_hour <= _DEAREST * priced[0].order.cost_per_hour]

    def _leading_cards(self) -> list[Offer]:
        return list(dict.fromkeys(setup.offer for setup in self._ordered()))[:_LEADING_CARDS]

    def _ordered(self) -> list[Setup]:
        return sorted(self._found.values(), key=attrgetter("order"))
