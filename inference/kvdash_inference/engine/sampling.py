"""From a step's logits to its tokens."""

import math
import random
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

NO_TOKEN = -1
"""Stands for the token of a row whose logits have a NaN, or no finite maximum."""
GREEDY_BELOW_TEMPERATURE = 1e-5
# A large k makes torch sort that many tokens of each row beside it, in memory outside the budget.
_TOP_K_ROWS = 32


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
    """One request's sampling state. With its own random stream, no batch changes its draws."""

    def __init__(self, params: SamplingParams, prompt: Sequence[int], mask: TokenMask | None = None) -> None:
        self.params = params
        self.mask = mask
        self.is_greedy = params.temperature < GREEDY_BELOW_TEMPERATURE or params.top_k == 1
        self.random = random.Random(params.seed)
        self.has_penalties = bool(
            params.repetition_penalty != 1 or params.presence_penalty or params.frequency_penalty or params.logit_bias
        )
        self.generated = array("q")
        self._prompt = prompt

    def penalise(self, logits: Tensor) -> None:
        """Apply the penalties and the bias to this request's row, in place, with no Python loop."""
        params = self.params
        generated = torch.from_numpy(np.array(self.generated)).to(logits.device)
        if (penalty := params.repetition_penalty) != 1:
            seen = torch.cat([torch.from_numpy(self._prompt_ids).to(generated), generated])
            values = logits[seen]
            logits[seen] = values * torch.where(values > 0, 1 / penalty, penalty)
        if params.presence_penalty:
            logits[generated] -= params.presence_penalty  # once, however often an index repeats
        if params.frequency_penalty:
            ones = logits.new_ones(len(generated))
            logits.index_add_(0, generated, ones, alpha=-params.frequency_penalty)
        if params.logit_bias:
            token_ids, biases = self._bias
            logits.index_add_(0, token_ids.to(logits.device), biases.to(logits.device))

    @cached_property
    def _prompt_ids(self) -> np.ndarray:
        return np.asarray(self._prompt)

    @cached_property
    def _bias(self) -> tuple[Tensor, Tensor]:
        bias = self.params.logit_bias
        return torch.tensor(list(bias)), torch.tensor(list(bias.values()), dtype=torch.float32)


def sample(logits: Tensor, samplers: Sequence[Sampler]) -> list[tuple[int, Logprobs | None]]:
    """Choose a token for each row of `logits` [requests, vocabulary], which this overwrites."""
    reported = {
        row: logits[row].log_softmax(0) for row, each in enumerate(samplers) if each.params.logprobs is not None
    }
    for row, sampler in enumerate(samplers):
        if sampler.has_penalties:
            sampler.penalise(logits[row])
        if sampler.mask and (allowed := sampler.mask.allowed()) is not None:
            _forbid(logits[row], allowed[0])

    drawn = [row for row, sampler in enumerate(samplers) if not sampler.is_greedy]
    tokens = _most_likely(logits) if len(drawn) < len(samplers) else [0] * len(drawn)
    if drawn:
        draw = sample_with_kernel if logits.is_cpu else sample_with_torch
        for row, token in zip(drawn, draw(logits, drawn, [samplers[row] for row in drawn]), strict=True):
            tokens[row] = token

    for sampler, token in zip(samplers, tokens, strict=True):
        if sampler.has_penalties:
            sampler.generated.append(token)
        if sampler.mask and token != NO_TOKEN:
            sampler.mask.accept(token)
    return [
        (token, _report(reported[row], token, samplers[row].params.logprobs or 0) if row in reported else None)
        for row, token in enumerate(tokens)
    ]


def _forbid(logits: Tensor, allowed: NDArray[np.int32]) -> None:
    bits = np.unpackbits(allowed.view(np.uint8), count=len(logits), bitorder="little")
    logits.masked_fill_(torch.from_numpy(bits == 0).to(logits.device), -math.inf)


def _most_likely(logits: Tensor) -> list[int]:
    """Both libraries take a NaN for the maximum."""
    if not logits.is_cpu:
        peaks, tokens = logits.max(1)
        return tokens.where(peaks.isfinite(), NO_TOKEN).tolist()
    # On the CPU, NumPy's argmax is vectorised and torch's is not.
    rows = logits.numpy()
    best = enumerate(rows.argmax(1).tolist())
    return [token if math.isfinite(rows[row, token]) else NO_TOKEN for row, token in best]


def sample_with_kernel(logits: Tensor, rows: list[int], samplers: Sequence[Sampler]) -> list[int]:
    from kvdash_kernels.cpu import sampler  # An engine on one GPU never imports numba.

    params = (each.params for each in samplers)
    cuts = [(each.temperature, each.top_p, each.top_k, each.min_p) for each in params]
    return sampler.sample(logits, rows, cuts, [each.random for each in samplers])


def sample_with_torch(logits: Tensor, rows: list[int], samplers: Sequence[Sampler]) -> list[int]:
    """Sample each row under top-k, top-p and min-p, without sorting the vocabulary.

    Top-p keeps some run of the most likely tokens. So a drawn token that lies outside it shows that
    every token no more likely lies outside too: those are struck out and the row is drawn again. A
    few rounds settle all rows, and the host waits for the device once a round.
    """
    logits = logits if len(rows) == len(logits) else logits[rows]
    cuts = [(each.params.temperature, each.params.top_p, each.params.min_p) for each in samplers]
    temperatures, top_ps, min_ps = logits.new_tensor(cuts).split(1, 1)
    weights = logits.sub_(logits.amax(1, keepdim=True)).div_(temperatures).exp_()
    _keep_top_k(weights, [each.params.top_k for each in samplers])
    # As in transformers and vLLM, top-p is a share of what top-k keeps.
    kept_masses = top_ps * weights.sum(1, keepdim=True)
    weights.masked_fill_(weights < min_ps, 0)
    tokens, pending = weights.new_zeros(len(rows), 1, dtype=torch.long), list(range(len(rows)))
    while pending:
        places = tokens.new_tensor(pending)
        tokens[places, 0] = _pick(weights, places, [samplers[row] for row in pending])
        drawn = weights.gather(1, tokens)
        likelier = weights.masked_fill_(weights <= drawn, 0).sum(1, keepdim=True)
        is_outside = ((likelier > 0) & ((likelier >= kept_masses) | (drawn == 0))).flatten().tolist()
        pending = [row for row in pending if is_outside[row]]
    return tokens.masked_fill_(kept_masses.isnan(), NO_TOKEN).flatten().tolist()


def _keep_top_k(weights: Tensor, top_ks: Sequence[int]) -> None:
    for first in range(0, len(weights), _TOP_K_ROWS):
        part = weights[first : first + _TOP_K_ROWS]
        counts = [count if 0 < count < part.shape[1] else 0 for count in top_ks[first : first + _TOP_K_ROWS]]
        if any(counts):
            # Column k is the k-th largest weight, and column 0 cuts nothing.
            bars = torch.nn.functional.pad(part.topk(max(counts)).values, (1, 0))
            part.masked_fill_(part < bars.gather(1, torch.tensor(counts, device=part.device)[:, None]), 0)


def _pick(weights: Tensor, rows: Tensor, samplers: Sequence[Sampler]) -> Tensor:
    """Draw an index in each of `rows`: a segment, then a token in it. A long cumsum is slow."""
    segment_tokens = math.gcd(weights.shape[1], 256)
    segments = weights.unflatten(1, (-1, segment_tokens))
    segment = _pick_by_running_sum(segments.sum(2)[rows], samplers)
    return segment * segment_tokens + _pick_by_running_sum(segments[rows, segment], samplers)


def _pick_by_running_sum(weights: Tensor, samplers: Sequence[Sampler]) -> Tensor:
    sums = weights.cumsum(1)
    # A share above zero never lands on an entry of zero weight.
    shares = weights.new_tensor([[1 - sampler.random.random()] for sampler in samplers])
    return torch.searchsorted(sums, shares * sums[:, -1:])[:, 0].clamp_(max=weights.shape[1] - 1)


def _report(logprobs: Tensor, token: int, alternatives: int) -> Logprobs:
    top = logprobs.topk(min(alternatives, len(logprobs)))
    ids, values = array("i", top.indices.tolist()), array("f", top.values.tolist())
    return Logprobs(float(logprobs[token]), ids, values)
