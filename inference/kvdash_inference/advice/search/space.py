"""What one search may try: its cards, its layouts and cache formats, and the check of each."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import inf
from typing import NamedTuple

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.layouts import complexity, depths, stage_splits, widest_tensor
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.replica import LARGER_SHARES, size_replica, with_measurements
from kvdash_inference.advice.search.setup import Setup
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.hardware.units import GIB

ANY_CARD = "H100-80GB"

# A window also holds a step's tokens, so a request needs least where steps are short.
_SHORT_STEP_TOKENS = 2048


class StageLayout(NamedTuple):
    """A split of one pipeline stage and a cache format, with the sizes of a replica of one stage."""

    split: Parallelism
    cache_dtype: str | None
    depths: range
    weights_bytes: int = 0
    request_bytes: int = 0
    """Both on each rank. Stages share them out."""
    caches: int = 1
    card_share: float = 1
    """The most of a card's memory that the engine takes."""

    def split_at(self, depth: int) -> Parallelism:
        return self.split._replace(pipeline=depth)


class SearchSpace:
    def __init__(self, demand: Demand, offers: Sequence[Offer], checker: Checker, probe: CheckRequest) -> None:
        """`probe` is a check on the largest card, which has the context and the settings of all."""
        self.demand, self.offers = demand, offers
        self._checker, self._probe = checker, probe
        shape, given = checker.shape, demand.settings
        formats = [given.kv_cache_dtype] if given.kv_cache_dtype or shape.kv_cache_dtype else [None, "fp8"]
        layouts = product(stage_splits(shape, given), formats)
        stages = (StageLayout(split, cache_dtype, depths(shape, split, given)) for split, cache_dtype in layouts)
        self._stages = list(filter(None, map(self._sized, stages)))
        self._simplest = {stage.cache_dtype: stage for stage in reversed(self._stages)}
        self._rejected: dict[tuple[object, ...], bool] = {}
        splits = {stage.split_at(depth) for stage in self._stages for depth in stage.depths}
        self._checker_for = with_measurements(checker, probe, splits)

    def stages_on(self, offer: Offer) -> list[StageLayout]:
        widest = self.demand.settings.tensor_parallel_size or widest_tensor(offer.device)
        most_ranks = self._most_ranks(offer)
        narrow = (stage for stage in self._stages if stage.split.tensor <= widest)
        return [stage for stage in narrow if stage.split.ranks * stage.depths[0] <= most_ranks]

    def distinct_stages_on(self, offer: Offer) -> list[StageLayout]:
        """Without those that hold just what a simpler one does, as with experts dealt out whole."""
        distinct: dict[tuple[object, ...], StageLayout] = {}
        for stage in sorted(self.stages_on(offer), key=lambda stage: complexity(stage.split)):
            sizes = stage.split.tensor, stage.split.data, stage.request_bytes, stage.caches
            distinct.setdefault((stage.cache_dtype, *sizes), stage)
        return list(distinct.values())

    def roomiest_stages_on(self, offer: Offer) -> list[StageLayout]:
        """For each tensor size and number of ranks, the one that holds most, if the card runs it."""
        roomiest: dict[tuple[int, int], StageLayout] = {}
        for stage in sorted(self.distinct_stages_on(offer), key=lambda stage: stage.request_bytes):
            sizes = stage.split.ranks, stage.split.tensor
            if sizes not in roomiest and not self._rejects(offer, stage, 1):
                roomiest[sizes] = stage
        return [roomiest[sizes] for sizes in sorted(roomiest)]

    def depths_on(self, offer: Offer, stage: StageLayout) -> Iterator[tuple[int, int]]:
        """Each depth that may start, and the most users that it could hold if nothing else took room."""
        room_bytes = stage.card_share * offer.device.memory_bytes + self.demand.settings.cpu_offload_gb * GIB
        most_ranks = self._most_ranks(offer)
        for depth in stage.depths:
            if depth * stage.split.ranks > most_ranks:
                return
            if (users := int((depth * room_bytes - stage.weights_bytes) / stage.request_bytes)) > 0:
                yield depth, users * stage.caches

    def replica(self, offer: Offer, stage: StageLayout, depth: int, users: int, **settings: int) -> Setup | None:
        """One that admits so many users if it can. None unless it is sure to start."""
        kinds = _kind(offer, stage, depth), _kind(offer, self._simplest[stage.cache_dtype], 1)
        if any(map(self._rejected.get, kinds)):
            return None
        request = self._request(offer.device.name, stage, depth, **settings)
        checker = self._checker_for(request)
        if checked := size_replica(checker, request, users):
            return Setup(offer, *checked, checker, self.demand)
        self._rejects(offer, stage, depth)  # so that its other depths are not tried in vain
        return None

    def _most_ranks(self, offer: Offer) -> float:
        """Of one replica. An operator who asks for more than a usual machine has is taken to have them."""
        in_node = max(offer.device.node_devices, self._probe.hardware.count)
        owned = offer.owned if self.demand.only_owned else inf
        return owned if self._probe.sized_engine.spans_nodes else min(owned, in_node)

    def _rejects(self, offer: Offer, stage: StageLayout, depth: int) -> bool:
        """What a card cannot run in the simplest layout of a format, it runs in none."""
        if (kind := _kind(offer, stage, depth)) not in self._rejected:
            simplest = self._simplest[stage.cache_dtype]
            lacks_format = (stage, depth) != (simplest, 1) and self._rejects(offer, simplest, 1)
            request = self._request(offer.device.name, stage, min(depth, 2))
            self._rejected[kind] = lacks_format or self._accepted(request) is None
        return self._rejected[kind]

    def _accepted(self, request: CheckRequest) -> CheckResult | None:
        """None where more memory would not help, as for a format that the card has no kernel for."""
        result = self._checker.attempt(request)
        return None if result is None or result.obstacle else result

    def _sized(self, stage: StageLayout) -> StageLayout | None:
        """None if the engine lacks that split. The largest card may lack a format that another has."""
        settings = {} if self.demand.fixes_steps else {"max_num_batched_tokens": _SHORT_STEP_TOKENS}
        requests = (self._request(gpu, stage, 1, **settings) for gpu in (self._probe.hardware.gpu, ANY_CARD))
        result = next(filter(None, map(self._accepted, requests)), None)
        if result is None or result.parallelism != stage.split:
            return None
        return stage._replace(
            weights_bytes=result.weights_bytes + result.host_weights_bytes,
            request_bytes=max(1, result.kv_needed_bytes),
            caches=result.caches,
            card_share=max(result.settings["gpu_memory_utilization"], *LARGER_SHARES),
        )

    def _request(self, gpu: str, stage: StageLayout, depth: int, **settings: int) -> CheckRequest:
        split, demand = stage.split_at(depth), self.demand
        searched = {**split.to_settings(), "kv_cache_dtype": stage.cache_dtype, **settings}
        chosen = Settings(**vars(self._probe.settings) | searched)
        hardware, load = demand.hardware(gpu, split.ranks), demand.traffic.checked_load if demand.traffic else None
        return CheckRequest(demand.model, hardware, chosen, demand.engine, demand.engine_version, load=load)


def _kind(offer: Offer, stage: StageLayout, depth: int) -> tuple[object, ...]:
    """What an engine accepts or rejects on a card: a format and a split, with a pipeline or without."""
    return offer.device.name, stage.cache_dtype, depth > 1, stage.split
