"""One way to serve a demand: so many replicas, each on so many cards of one kind."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.search.offers import Offer
from kvdash_inference.advice.search.replica import Checked
from kvdash_inference.advice.speed import server_of
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.speed.step import StepCost


@dataclass(frozen=True)
class Setup:
    offer: Offer
    request: CheckRequest
    result: CheckResult
    asked_users: int
    checker: Checker

    @classmethod
    def for_users(cls, users: int, offer: Offer, replica: Checked, checker: Checker) -> "Setup":
        request, result = replica
        if (replicas := ceil_div(users, result.running_users)) > 1:
            request = replace(request, replicas=replicas)
            result = replace(result, replicas=replicas)
        return cls(offer, request, result, users, checker)

    @property
    def replicas(self) -> int:
        return self.request.replicas

    @property
    def gpu_count(self) -> int:
        return self.replicas * self.request.hardware.count

    @property
    def users(self) -> int:
        """At least those asked for."""
        return self.result.users

    @property
    def is_owned(self) -> bool:
        return self.gpu_count <= self.offer.owned

    @property
    def cost_per_hour(self) -> float | None:
        price = self.offer.price_per_hour
        return None if price is None else round(price * self.gpu_count, 6)

    @cached_property
    def user_ceiling_tokens_per_s(self) -> float | None:
        """While all users decode with full contexts, and no prompt comes between their steps."""
        if (server := server_of(self.checker, self.request, self.result)) is None:
            return None
        cost, users = StepCost(server), ceil_div(self.asked_users, server.copies)
        return 1 / cost.decode_s(users, users * cost.attention.decode_s(self.result.asked_max_model_len))

    @property
    def ceiling_tokens_per_s(self) -> float | None:
        each = self.user_ceiling_tokens_per_s
        return each and each * self.asked_users

    @property
    def layout(self) -> str:
        split = str(self.request.parallelism)
        return split if self.replicas == 1 else f"{self.replicas:,} × ({split})"

    @property
    def command(self) -> str:
        """Starts one replica."""
        return serve_command(self.request)

    @cached_property
    def order(self) -> tuple[Any, ...]:
        """By cost, the unpriced last; then by size, an unrounded cache, stages and replicas."""
        settings, cost = self.result.settings, self.cost_per_hour
        size = self.gpu_count, self.offer.device.memory_bytes
        rounded = settings["kv_cache_dtype"] == "fp8"
        stages = self.result.parallelism.pipeline
        return cost is None, cost or 0, *size, rounded, stages, self.replicas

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
        result, each = self.result, self.user_ceiling_tokens_per_s
        return {
            "gpu": self.offer.device.name,
            "gpu_count": self.gpu_count,
            "replicas": self.replicas,
            **result.parallelism.to_settings(),
            "kv_cache_dtype": result.settings["kv_cache_dtype"],
            "users": self.users,
            "cost_per_hour": self.cost_per_hour,
            "owned": self.is_owned,
            "ceiling_tokens_per_s": each and round(each * self.asked_users, 1),
            "user_ceiling_tokens_per_s": each and round(each, 1),
            "basis": result.basis,
            "request": self.request.to_json(),
            "command": self.command,
        }
