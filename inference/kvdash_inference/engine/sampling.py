"""How one request wants its tokens chosen."""

import random
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kvdash_inference.engine.penalties import PenaltyTable

GREEDY_BELOW_TEMPERATURE = 1e-5


@dataclass(frozen=True)
class SamplingParams:
    max_tokens: int = 16
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    """0 keeps every token."""
    min_p: float = 0.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    logprobs: int | None = None
    """How many alternatives to report beside each token's own log-probability."""
    stop: tuple[str, ...] = ()
    stop_token_ids: frozenset[int] = frozenset()
    ignore_eos: bool = False


@dataclass(frozen=True, slots=True)
class Logprobs:
    """Of the model's own distribution, before penalties and temperature."""

    chosen: float
    top_ids: "array[int]"
    top_values: "array[float]"

    @property
    def top(self) -> list[tuple[int, float]]:
        return list(zip(self.top_ids, self.top_values, strict=True))


class TokenMask(Protocol):
    """Which tokens a request may have next. Only the step loop's thread calls it."""

    def accept(self, token_id: int) -> None:
        """Told each token that the request gains, in order."""

    def allowed(self, drafts: Sequence[int] = ()) -> NDArray[np.int32] | None:
        """[rows, vocabulary / 32], where bit `i % 32` of word `i // 32` allows token `i`.

        Row `j` is for the token after `j` drafts, and the rows end with the first that forbids its
        draft. None allows everything. Nothing is changed by asking.
        """


class Sampler:
    """One request's sampling state."""

    def __init__(self, params: SamplingParams, prompt: Sequence[int], mask: TokenMask | None = None) -> None:
        self.params = params
        self.mask = mask
        self.is_greedy = params.temperature < GREEDY_BELOW_TEMPERATURE or params.top_k == 1
        self.has_penalties = bool(
            params.repetition_penalty != 1 or params.presence_penalty or params.frequency_penalty or params.logit_bias
        )
        self.follows_tokens = self.has_penalties or mask is not None
        """Whether `accept` has anything to do."""
        self.is_plain = self.is_greedy and not self.follows_tokens and params.logprobs is None
        self.draw_params = array("f", [params.temperature, params.top_p, params.top_k, params.min_p])
        self.stream = random.Random(params.seed).getrandbits(64)
        """Names the request's own random numbers, of which each position takes one."""
        self._prompt = prompt

    @cached_property
    def penalties(self) -> PenaltyTable:
        """Made at the first token, so that a queued request holds none."""
        params = self.params
        amounts = params.repetition_penalty, params.presence_penalty, params.frequency_penalty
        return PenaltyTable(self._prompt, params.logit_bias, *amounts)

    def accept(self, token_id: int) -> None:
        if self.has_penalties:
            self.penalties.add(token_id)
        if self.mask:
            self.mask.accept(token_id)
