"""One prompt on its way to becoming a completion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kvdash_inference.engine.sampling import Logprobs, Sampler, SamplingParams
from kvdash_inference.engine.text import TextStream

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    text: str
    logprobs: Logprobs | None
    finish_reason: FinishReason | None


class Generation:
    """Only the step loop adds to `tokens`; other threads may read them at any time."""

    def __init__(
        self,
        prompt: Sequence[int],
        params: SamplingParams,
        *,
        cache_salt: bytes = b"",
        text: TextStream | None = None,
        eos_token_ids: frozenset[int] = frozenset(),
    ) -> None:
        self.prompt = prompt
        self.params = params
        self.cache_salt = cache_salt
        self.sampler = Sampler(params, prompt)
        self.tokens: list[Token] = []
        self.cached_tokens = 0
        self._text = text
        self._stop_token_ids = params.stop_token_ids if params.ignore_eos else params.stop_token_ids | eos_token_ids

    @property
    def is_finished(self) -> bool:
        return bool(self.tokens) and self.tokens[-1].finish_reason is not None

    def add(self, token_id: int, logprobs: Logprobs | None) -> None:
        is_stop_token = token_id in self._stop_token_ids
        text = self._text.add(token_id) if self._text and not is_stop_token else ""
        finish_reason: FinishReason | None = None
        if is_stop_token or (self._text and self._text.has_stopped):
            finish_reason = "stop"
        elif len(self.tokens) + 1 == self.params.max_tokens:
            finish_reason = "length"
        if finish_reason and self._text:
            text += self._text.finish()
        self.tokens.append(Token(token_id, text, logprobs, finish_reason))
