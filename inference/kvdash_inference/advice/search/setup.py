"""One way to serve a demand: so many replicas, each on so many cards of one kind."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.advice.search.layouts import why_unusual
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.order import SetupOrder, order_of
from kvdash_inference.advice.search.traffic import Served
from kvdash_inference.advice.speed import server_of
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.step import StepCost

# A usual layout may cost so many times as much as an unusual one, and still come first.
_USUAL_PREMIUM = 2


@dataclass(frozen=True)
class Setup:
    offer: Offer
    request: CheckRequest
    result: CheckResult
    checker: Checker
    demand: Demand
    served: Served | None = None
    """What the demand's traffic sees, if it has any."""

    def with_replicas(self, replicas: int) -> "Setup":
        if replicas == self.replicas:
            return self
        request, result = replace(self.request, replicas=replicas), replace(self.result, replicas=replicas)
        return Setup(self.offer, request, result, self.checker, self.demand)

    @property
    def replicas(self) -> int:
        return self.request.replicas

    @cached_property
    def split(self) -> Parallelism:
        return self.request.parallelism

    @property
    def cache_dtype(self) -> str:
        return str(self.result.settings["kv_cache_dtype"])

    @property
    def gpu_count(self) -> int:
        return self.replicas * self.request.hardware.count

    @property
    def nodes_per_replica(self) -> int:
        return ceil_div(self.request.hardware.count, self.offer.device.node_devices)

    @property
    def users(self) -> int:
        """At least those asked for."""
        return self.result.users

    @property
    def is_owned(self) -> bool:
        return self.gpu_count <= self.offer.owned

    @property
    def cost_per_hour(self) -> float | None:
        return self.offer.cost_per_hour(self.gpu_count)

    @property
    def cost_per_million_tokens(self) -> float | None:
        """Of output, under the demand's traffic."""
        if self.served is None or self.cost_per_hour is None:
            return None
        return float(f"{self.cost_per_hour / 3600 / self.served.output_tokens_s * 1e6:.5g}")

    @cached_property
    def server(self) -> Server | None:
        return server_of(self.checker, self.request, self.result)

    @cached_property
    def user_ceiling_tokens_per_s(self) -> float | None:
        """While all users decode with full contexts, and no prompt comes between their steps."""
        if not (self.demand.users and self.server):
            return None
        cost, users = StepCost(self.server), ceil_div(self.demand.users, self.server.copies)
        return 1 / cost.decode_s(users, users * cost.attention.decode_s(self.result.asked_max_model_len))

    @property
    def ceiling_tokens_per_s(self) -> float | None:
        each = self.user_ceiling_tokens_per_s
        return each and self.demand.users and each * self.demand.users

    @property
    def ttft_ms(self) -> float | None:
        """At the demand's percentile, as `tpot_ms` is."""
        return getattr(self.served.ttft_ms, self.demand.limits.statistic) if self.served else None

    @property
    def tpot_ms(self) -> float | None:
        return getattr(self.served.tpot_ms, self.demand.limits.statistic) if self.served else None

    @property
    def user_tokens_per_s(self) -> float | None:
        """How fast an answer comes: on average under traffic, else at the ceiling."""
        if self.served is None:
            return self.user_ceiling_tokens_per_s
        return 1000 / self.served.tpot_ms.mean if self.served.tpot_ms.mean else None

    @property
    def cards(self) -> str:
        return f"{self.gpu_count:,} × {self.offer.device.name}"

    @property
    def layout(self) -> str:
        return str(self.split) if self.replicas == 1 else f"{self.replicas:,} × ({self.split})"

    @property
    def why_unusual(self) -> str | None:
        return why_unusual(self.split, self.offer.device, self.demand.settings)

    @property
    def command(self) -> str:
        """Starts one replica."""
        return serve_command(self.request)

    @cached_property
    def order(self) -> SetupOrder:
        return self.order_with(self.replicas)

    def order_with(self, replicas: int) -> SetupOrder:
        return order_of(self.demand, self.offer, self.split, self.cache_dtype, replicas)

    def reach(self) -> list[tuple[int, int]]:
        """Points of (users, longest context), for up to as many users as the replicas admit."""
        most = self.result.settings["max_num_seqs"]
        counts = {2**power for power in range(most.bit_length())}
        counts |= {self.result.running_users // self.result.caches, most}
        points = ((users * self.result.caches, self._longest_context(users)) for users in sorted(counts))
        return [(users, tokens) for users, tokens in points if tokens]

    def _longest_context(self, users: int) -> int:
        """For so many users a cache. Each one's share is checked as a pool with a null block."""
        result, block_bytes = self.result, self.result.block_bytes
        usable_bytes = max(0, result.kv_available_range_bytes[0] - block_bytes)
        share_bytes = usable_bytes // users + block_bytes
        is_chunked = result.settings["enable_chunked_prefill"]
        share = self.request.with_settings(
            max_model_len="auto",
            kv_cache_memory_bytes=max(1, share_bytes),
            num_gpu_blocks_override=None,
            max_num_batched_tokens=result.settings["max_num_batched_tokens"] if is_chunked else None,
        )
        tokens = self.checker.answer(share, with_reasons=False).longest_model_len
        # An unchunked prefill needs activations for its whole length, which were sized already.
        return tokens if is_chunked else min(tokens, result.asked_max_model_len)

    def to_json(self) -> dict[str, Any]:
        result, each, together = self.result, self.user_ceiling_tokens_per_s, self.ceiling_tokens_per_s
        return {
            "gpu": self.offer.device.name,
            "gpu_count": self.gpu_count,
            "replicas": self.replicas,
            "nodes_per_replica": self.nodes_per_replica,
            "layout": self.layout,
            "why_unusual": self.why_unusual,
            **result.parallelism.to_settings(),
            **{name: result.settings[name] for name in ("kv_cache_dtype", "max_num_seqs", "max_num_batched_tokens")},
            "users": self.users,
            "cost_per_hour": self.cost_per_hour,
            "cost_per_million_tokens": self.cost_per_million_tokens,
            "owned": self.is_owned,
            "speed": self.served and self.served.to_json(),
            "ceiling_tokens_per_s": together and round(together, 1),
            "user_ceiling_tokens_per_s": each and round(each, 1),
            "basis": result.basis,
            "request": self.request.to_json(),
            "command": self.command,
        }


def first_choice(setups: Sequence[Setup]) -> Setup:
    """Of set-ups in order, the first with a usual layout, unless that costs far more or has no price."""
    first = setups[0]
    usual = next((setup for setup in setups if not setup.order.is_unusual), first)
    is_comparable = usual.order.is_unpriced == first.order.is_unpriced
    is_affordable = usual.order.cost_per_hour <= _USUAL_PREMIUM * first.order.cost_per_hour
    return usual if is_comparable and is_affordable else first


def best_of_each_card(setups: Iterable[Setup]) -> list[Setup]:
    """For each engine."""
    by_card: dict[tuple[str, str], list[Setup]] = defaultdict(list)
    for setup in setups:
        by_card[setup.offer.device.name, setup.result.engine].append(setup)
    return sorted(map(first_choice, by_card.values()), key=attrgetter("order"))
