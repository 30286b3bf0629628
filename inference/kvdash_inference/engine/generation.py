"""One prompt on its way to becoming a completion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kvdash_inference.engine.sampling import Logprobs, Sampler, SamplingParams
from kvdash_inference.engine.text import Detokenizer

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, slots=True)
class OutputToken:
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
    ) -> None:
        self.prompt = prompt
        self.params = params
        self.cache_salt = cache_salt
        self.sampler = Sampler(params, prompt)
        self.tokens: list[OutputToken] = []
        self.token_count = self.cached_tokens = 0
        self.is_finished = False
        self.error: str | None = None
        self._detokenizer = detokenizer
        self._eos_token_ids = frozenset() if params.ignore_eos else eos_token_ids

    def add(self, token_id: int, logprobs: Logprobs | None) -> None:
        detokenizer = self._detokenizer
        is_stop_token = token_id in self.params.stop_token_ids or token_id in self._eos_token_ids
        text = detokenizer.add(token_id) if detokenizer and not is_stop_token else ""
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

    def fail(self, error: str) -> None:
        self.error = error
        self.is_finished = True

    def take_tokens(self) -> list[OutputToken]:
        taken = self.tokens[:]
        del self.tokens[: len(taken)]
        return taken
