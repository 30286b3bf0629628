"""The time of a replayed step: by `StepCost`, unless the user or a recording gives a pace."""

from collections.abc import Sequence
from dataclasses import dataclass

from kvdash_inference.speed.links import host_bytes_per_s
from kvdash_inference.speed.server import Server
from kvdash_inference.speed.step import StepCost

_LONG_STEP_TOKENS = 2048


@dataclass(frozen=True)
class Pace:
    """A fixed time for a step, and a time for each of its tokens."""

    step_s: float
    token_s: float
    source: str
    """Where the figures come from, as the end of a sentence."""
    copy_block_s: float = 0
    """Copies between the tiers run alongside a step."""

    def forward_s(self, contexts: Sequence[int], prompts: Sequence[range] = ()) -> float:
        """`contexts` are the lengths of the requests that decode, and `prompts` the positions of each chunk."""
        return self.step_s + (len(contexts) + sum(map(len, prompts))) * self.token_s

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
        cost = StepCost(server)
        return cls(
            step_s=cost.decode_s(1, 0),
            token_s=cost.prefill_s(_LONG_STEP_TOKENS, 0, _LONG_STEP_TOKENS, 0, 0) / _LONG_STEP_TOKENS,
            source=f"predicted for the {server.device.name}, as a check's speed is",
            copy_block_s=rank_block_bytes / host_bytes_per_s(server.device),
            cost=cost,
        )

    def forward_s(self, contexts: Sequence[int], prompts: Sequence[range] = ()) -> float:
        attention = self.cost.attention
        contexts_s = sum(map(attention.decode_s, contexts))
        if not prompts:
            return self.cost.decode_s(max(1, len(contexts)), contexts_s)
        prompts_s = sum(attention.prefill_s(chunk.stop) - attention.prefill_s(chunk.start) for chunk in prompts)
        lengths = list(map(len, prompts))
        return self.cost.prefill_s(sum(lengths), prompts_s, max(lengths), len(contexts), contexts_s)

    def describe(self) -> str:
        decoding = f"A step takes {self.step_s * 1000:,.1f} ms for one short request, and longer for more"
        return f"{decoding}. Prompts run at about {1 / self.token_s:,.0f} tokens a second. Both are {self.source}."
