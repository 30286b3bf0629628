"""One prompt on its way to becoming a completion."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from kvdash_inference.engine.sampling import Logprobs, Sampler, SamplingParams, TokenMask
from kvdash_inference.engine.text import Detokenizer

FinishReason = Literal["stop", "length"]


class Constraint(TokenMask, Protocol):
    @property
    def error(self) -> str:
        """Why it could not be upheld, if so. It then allows only an end token."""


class OutputToken(NamedTuple):
    id: int
    text: str
    logprobs: Logprobs | None
    finish_reason: FinishReason | None


class Generation:
    """Only the step loop adds to `tokens`. One other thread may read or take them at any time."""

    def __init__(
        self,
        prompt: Sequence[int],
        params: SamplingParams,
        *,
        cache_salt: bytes = b"",
        detokenizer: Detokenizer | None = None,
        eos_token_ids: frozenset[int] = frozenset(),
        constraint: Constraint | None = None,
        min_tokens: int = 0,
    ) -> None:
        """`min_tokens` holds off stop strings. To hold off stop tokens is the constraint's work."""
        self.prompt = prompt
        self.params = params
        self.cache_salt = cache_salt
        self.sampler = Sampler(params, prompt, constraint)
        self.tokens: list[OutputToken] = []
        self.token_count = self.cached_tokens = 0
        self.created_s = self.first_token_s = time.monotonic()
        self.is_finished = False
        self.error: str | None = None
        self.is_input_at_fault = False
        self._constraint = constraint
        self._min_tokens = min_tokens
        self._detokenizer = detokenizer
        self._eos_token_ids = frozenset() if params.ignore_eos else eos_token_ids

    def add(self, token_id: int, logprobs: Logprobs | None) -> None:
        detokenizer = self._detokenizer
        is_stop_token = token_id in self.params.stop_token_ids or token_id in self._eos_token_ids
        if is_stop_token and self._constraint and (error := self._constraint.error):
            self.is_input_at_fault = True
            return self.fail(f"The schema could not be enforced to the answer's end: {error}. Simplify it.")
        may_stop = self.token_count >= self._min_tokens
        text = detokenizer.add(token_id, may_stop) if detokenizer and not is_stop_token else ""
        self.token_count += 1
        finish_reason: FinishReason | None = None
        if is_stop_token or (detokenizer and detokenizer.has_stopped):
            finish_reason = "stop"
        elif self.token_count == self.params.max_tokens:
            finish_reason = "length"
        if finish_reason and detokenizer:
            text += detokenizer.finish()
        self.tokens.append(OutputToken(token_id, text, logprobs, finish_reason))
        self.is_finished = finish_reason is not None
        return None

    def fail(self, error: str) -> None:
        self.error = error
        self.is_finished = True

    def take_tokens(self) -> list[OutputToken]:
        taken = self.tokens[:]
        del self.tokens[: len(taken)]
        return taken
