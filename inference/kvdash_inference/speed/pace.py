"""The time of a real scheduler's step: by `StepCost`, or at a pace that was given or recorded."""

from collections.abc import Sequence
from dataclasses import dataclass

from kvdash_inference.speed.links import host_bytes_per_s
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.step import StepCost

_LONG_STEP_TOKENS = 2048


@dataclass(frozen=True)
class Pace:
    step_s: float
    token_s: float
    source: str
    """Where the figures come from, as the end of a sentence."""
    read_block_s: float = 0
    copy_block_s: float = 0

    def duration_s(
        self, decodes: int, active_blocks: int, prompts: Sequence[range] = (), copied_blocks: int = 0
    ) -> float:
        """`prompts` are the positions of each chunk of one. Copies between the tiers run alongside."""
        forward_s = self._forward_s(decodes, prompts) + active_blocks * self.read_block_s
        return max(forward_s, copied_blocks * self.copy_block_s)

    def _forward_s(self, decodes: int, prompts: Sequence[range]) -> float:
        return self.step_s + (decodes + sum(map(len, prompts))) * self.token_s

    def describe(self) -> str:
        rate = f", plus its tokens at {1 / self.token_s:,.0f} a second" if self.token_s else ""
        return f"A step takes {self.step_s * 1000:,.1f} ms{rate}: {self.source}."


DEFAULT_PACE = Pace(0.01, 1 / 100_000, "a stand-in for a large server, since no card of known speed was named")


@dataclass(frozen=True, kw_only=True)
class PredictedPace(Pace):
    """`step_s` and `token_s` only sum it up."""

    cost: StepCost

    @classmethod
    def of(cls, server: Server, rank_block_bytes: float) -> "PredictedPace":
        cost, parallelism = StepCost(server), server.sized.parallelism
        return cls(
            step_s=cost.decode_s(1, 0),
            token_s=cost.prefill_s(_LONG_STEP_TOKENS, 0, _LONG_STEP_TOKENS, 0, 0) / _LONG_STEP_TOKENS,
            source=f"predicted for the {server.device.name}, as a check's speed is",
            read_block_s=rank_block_bytes * cost.attention.byte_s / server.lanes,
            copy_block_s=rank_block_bytes / parallelism.pipeline / host_bytes_per_s(server.device),
            cost=cost,
        )

    def _forward_s(self, decodes: int, prompts: Sequence[range]) -> float:
        if not prompts:
            return self.cost.decode_s(max(1, decodes), 0)
        attention = self.cost.attention.prefill_s
        attention_s = sum(attention(chunk.stop) - attention(chunk.start) for chunk in prompts)
        return self.cost.prefill_s(sum(map(len, prompts)), attention_s, max(map(len, prompts)), decodes, 0)

    def describe(self) -> str:
        decoding = f"A step takes {self.step_s * 1000:,.1f} ms for one short request, and longer for more"
        return f"{decoding}. Prompts run at about {1 / self.token_s:,.0f} tokens a second. Both are {self.source}."
