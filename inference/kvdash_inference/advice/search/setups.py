"""Every set-up that serves a demand, cheapest first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from kvdash_inference.advice.changes import has_fp8_cache
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.printed import check_command, serve_command
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.advice.search.ceiling import user_ceiling_tokens_per_s
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.offers import Offer, list_offers
from kvdash_inference.advice.search.reach import Replica, sequences_for, size_replica
from kvdash_inference.capacity.parallel import tensor_parallel_obstacle
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.errors import InputError

TENSOR_SIZES = (1, 2, 4, 8)
PIPELINE_SIZES = (1, 2, 3, 4, 8)


@dataclass(frozen=True)
class SetUp:
    offer: Offer
    replica: Replica
    replicas: int
    user_ceiling_tokens_per_s: float | None
    asked_users: int

    @property
    def gpu_count(self) -> int:
        return self.replicas * self.replica.request.hardware.count

    @property
    def cost_per_hour(self) -> float | None:
        price = self.offer.price_per_hour
        return None if price is None else round(price * self.gpu_count, 6)

    @property
    def order(self) -> tuple[Any, ...]:
        """Priced before unpriced; among equals, the unrounded cache, then the faster."""
        return (
            self.cost_per_hour is None,
            self.cost_per_hour or 0,
            self.gpu_count,
            self.offer.device.memory_bytes,
            self.replica.result.settings["kv_cache_dtype"] == "fp8",
            -(self.user_ceiling_tokens_per_s or 0),
        )

    def to_json(self) -> dict[str, Any]:
        request, result, ceiling = self.replica.request, self.replica.result, self.user_ceiling_tokens_per_s
        return {
            "gpu": self.offer.device.name,
            "gpu_count": self.gpu_count,
            "tensor_parallel_size": result.settings["tensor_parallel_size"],
            "pipeline_parallel_size": result.settings["pipeline_parallel_size"],
            "kv_cache_dtype": result.settings["kv_cache_dtype"],
            "replicas": self.replicas,
            "users": self.replicas * self.replica.users,
            "cost_per_hour": self.cost_per_hour,
            "owned": self.gpu_count <= self.offer.owned,
            "ceiling_tokens_per_s": ceiling and round(ceiling * self.asked_users, 1),
            "user_ceiling_tokens_per_s": ceiling and round(ceiling, 1),
            "basis": result.basis,
            "request": request.to_json(),
            "command": serve_command(request),
            "check_command": check_command(request),
        }


@dataclass(frozen=True)
class Plan:
    demand: Demand
    setups: list[SetUp]
    checker: Checker

    def to_json(self, limit: int | None = None) -> dict[str, Any]:
        best = self.setups[0].replica.result if self.setups else None
        return {
            "engine": self.demand.engine or "kvdash",
            "engine_version": best.engine_version if best else self.demand.engine_version,
            "context": self.demand.context,
            "users": self.demand.users,
            "count": len(self.setups),
            "setups": [setup.to_json() for setup in self.setups[:limit]],
            "warnings": [dict(vars(warning)) for warning in best.warnings] if best else [],
        }


def search(demand: Demand, lookup: Lookup) -> Plan:
    offers = list_offers(demand, lookup)
    largest = max(offers, key=lambda offer: offer.device.memory_bytes)
    probe = _request(demand, largest, *demand.settings.parallel_sizes(), demand.settings.kv_cache_dtype)
    checker = Checker(probe, lookup, devices=[offer.device for offer in offers])
    # What is wrong on the largest card is wrong on all, and must not pass for "nothing serves this".
    for warning in checker.answer(probe).warnings:
        if warning.code == "length_over_model_limit":
            raise InputError(warning.message, field="context")
    setups = [setup for offer in offers for setup in _setups_on(offer, demand, checker)]
    return Plan(demand, sorted(setups, key=lambda setup: setup.order), checker)


def _setups_on(offer: Offer, demand: Demand, checker: Checker) -> Iterator[SetUp]:
    settings, shape = demand.settings, checker.shape
    tensor_sizes = [settings.tensor_parallel_size] if settings.tensor_parallel_size else TENSOR_SIZES
    cache_dtypes = [settings.kv_cache_dtype]
    if not (settings.kv_cache_dtype or shape.kv_cache_dtype) and has_fp8_cache(demand.engine, offer.device):
        cache_dtypes.append("fp8")
    for tp, cache_dtype in product(tensor_sizes, cache_dtypes):
        if tensor_parallel_obstacle(shape, tp):
            continue
        for pp in [settings.pipeline_parallel_size] if settings.pipeline_parallel_size else PIPELINE_SIZES:
            setup = _size(offer, demand, checker, _request(demand, offer, tp, pp, cache_dtype))
            if setup and (setup.gpu_count <= offer.owned or not demand.only_owned):
                yield setup
            if setup and setup.replica.users >= min(demand.users, setup.replica.result.settings["max_num_seqs"]):
                break  # further stages would add cards, and neither users nor speed


def _size(offer: Offer, demand: Demand, checker: Checker, request: CheckRequest) -> SetUp | None:
    try:
        replica = size_replica(checker, request, may_lower_sequences=not demand.settings.max_num_seqs)
    except InputError:
        return None  # this card or split cannot run with the settings, as bfloat16 on a T4
    if replica is None:
        return None
    replicas = ceil_div(demand.users, replica.running_users)
    ceiling = user_ceiling_tokens_per_s(checker.shape, offer.device, replica.result, ceil_div(demand.users, replicas))
    return SetUp(offer, replica, replicas, ceiling, demand.users)


def _request(demand: Demand, offer: Offer, tp: int, pp: int, cache_dtype: str | None) -> CheckRequest:
    settings = replace(
        demand.settings,
        max_model_len=demand.context,
        max_num_seqs=sequences_for(demand.users, demand.settings),
        tensor_parallel_size=tp,
        pipeline_parallel_size=pp,
        kv_cache_dtype=cache_dtype,
    )
    hardware = Hardware(offer.device.name, tp * pp)
    return CheckRequest(demand.model, hardware, settings, demand.engine or "kvdash", demand.engine_version)
