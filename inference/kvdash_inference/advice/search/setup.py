"""One way to serve a demand: so many replicas, each on so many cards of one kind."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.search.ceiling import user_ceiling_tokens_per_s
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.reach import Replica, context_by_users
from kvdash_inference.capacity.rounding import ceil_div


@dataclass(frozen=True)
class SetUp:
    offer: Offer
    replica: Replica
    asked_users: int
    checker: Checker

    @property
    def replicas(self) -> int:
        return ceil_div(self.asked_users, self.replica.running_users)

    @property
    def gpu_count(self) -> int:
        return self.replicas * self.replica.request.hardware.count

    @property
    def users(self) -> int:
        """The whole contexts that the caches hold, which is at least those asked for."""
        return self.replicas * self.replica.users

    @property
    def is_owned(self) -> bool:
        return self.gpu_count <= self.offer.owned

    @property
    def cost_per_hour(self) -> float | None:
        price = self.offer.price_per_hour
        return None if price is None else round(price * self.gpu_count, 6)

    @property
    def user_ceiling_tokens_per_s(self) -> float | None:
        users = ceil_div(self.asked_users, self.replicas)
        return user_ceiling_tokens_per_s(self.checker.shape, self.offer.device, self.replica.result, users)

    @property
    def ceiling_tokens_per_s(self) -> float | None:
        each = self.user_ceiling_tokens_per_s
        return each and each * self.asked_users

    @property
    def layout(self) -> str:
        settings = self.replica.result.settings
        sizes = {"TP": settings["tensor_parallel_size"], "PP": settings["pipeline_parallel_size"]}
        split = ", ".join(f"{name} {size}" for name, size in sizes.items() if size > 1) or "1 card"
        return split if self.replicas == 1 else f"{self.replicas:,} × ({split})"

    @property
    def command(self) -> str:
        """Starts one replica."""
        return serve_command(self.replica.request)

    @cached_property
    def order(self) -> tuple[Any, ...]:
        """Priced before unpriced; among equals, the unrounded cache, then the fewer stages and the fewer replicas."""
        settings, cost = self.replica.result.settings, self.cost_per_hour
        size = self.gpu_count, self.offer.device.memory_bytes
        rounded = settings["kv_cache_dtype"] == "fp8"
        return cost is None, cost or 0, *size, rounded, settings["pipeline_parallel_size"], self.replicas

    def reach(self) -> list[tuple[int, int]]:
        """Points of (users, longest context)."""
        return context_by_users(self.checker, self.replica, self.replicas)

    def to_json(self) -> dict[str, Any]:
        result, each = self.replica.result, self.user_ceiling_tokens_per_s
        return {
            "gpu": self.offer.device.name,
            "gpu_count": self.gpu_count,
            "replicas": self.replicas,
            "tensor_parallel_size": result.settings["tensor_parallel_size"],
            "pipeline_parallel_size": result.settings["pipeline_parallel_size"],
            "kv_cache_dtype": result.settings["kv_cache_dtype"],
            "users": self.users,
            "cost_per_hour": self.cost_per_hour,
            "owned": self.is_owned,
            "ceiling_tokens_per_s": each and round(each * self.asked_users, 1),
            "user_ceiling_tokens_per_s": each and round(each, 1),
            "basis": result.basis,
            "request": self.replica.request.to_json(),
            "command": self.command,
        }
