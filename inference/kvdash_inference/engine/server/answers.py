"""Generations as OpenAI's response objects, whole or in chunks."""

import time
import uuid
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, ClassVar

from kvdash_inference.engine.generation import Generation, Token
from kvdash_inference.engine.server.bodies import Body

Json = dict[str, Any]

# JSON has neither infinity nor NaN; OpenAI reports an impossible token with this figure.
LOWEST_LOGPROB = -9999.0


class Answer:
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(
        self, model: str, body: Body, generations: Sequence[Generation], spell: Callable[[int], bytes]
    ) -> None:
        self.body = body
        self.generations = generations
        self._spell = spell
        self._head = {"id": f"{self.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._sent_tokens = [0] * len(generations)
        self._sent_characters = [0] * len(generations)

    def whole(self) -> Json:
        choices = [self._choice(index, each.tokens) for index, each in enumerate(self.generations)]
        return self._head | {"object": self.whole_object, "choices": choices, "usage": self._usage()}

    def new_chunks(self) -> list[Json]:
        """A chunk for each token that no earlier call has given."""
        return [
            self._head | {"object": self.chunk_object, "choices": [self._choice(index, [token])]}
            for index, generation in enumerate(self.generations)
            for token in generation.tokens[self._sent_tokens[index] :]
        ]

    def usage_chunk(self) -> Json:
        return self._head | {"object": self.chunk_object, "choices": [], "usage": self._usage()}

    def _choice(self, index: int, tokens: Sequence[Token]) -> Json:
        text = "".join(token.text for token in tokens)
        choice = {
            "index": index,
            **self._content(text, is_first=self._sent_tokens[index] == 0),
            "logprobs": self._logprobs(tokens, self._sent_characters[index]) if tokens[0].logprobs else None,
            "finish_reason": tokens[-1].finish_reason,
        }
        if self.body.return_token_ids:
            choice["token_ids"] = [token.id for token in tokens]
        self._sent_tokens[index] += len(tokens)
        self._sent_characters[index] += len(text)
        return choice

    def _usage(self) -> Json:
        one_for_each_prompt = self.generations[:: self.body.n]
        prompt_tokens = sum(len(generation.prompt) for generation in one_for_each_prompt)
        completion_tokens = sum(len(generation.tokens) for generation in self.generations)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": sum(each.cached_tokens for each in one_for_each_prompt)},
        }

    def _spelled(self, token: Token) -> list[tuple[bytes, float]]:
        """The token itself, then the most likely ones."""
        assert token.logprobs
        entries = [(token.id, token.logprobs.chosen), *token.logprobs.top]
        return [(self._spell(token_id), max(LOWEST_LOGPROB, logprob)) for token_id, logprob in entries]

    def _content(self, text: str, *, is_first: bool) -> Json:
        raise NotImplementedError

    def _logprobs(self, tokens: Sequence[Token], text_offset: int) -> Json:
        raise NotImplementedError


class CompletionAnswer(Answer):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _content(self, text: str, *, is_first: bool) -> Json:
        return {"text": text}

    def _logprobs(self, tokens: Sequence[Token], text_offset: int) -> Json:
        places = [[(_shown(raw), logprob) for raw, logprob in self._spelled(token)] for token in tokens]
        return {
            "tokens": [place[0][0] for place in places],
            "token_logprobs": [place[0][1] for place in places],
            "top_logprobs": [dict(place[1:] + place[:1]) for place in places],
            "text_offset": list(accumulate((len(token.text) for token in tokens[:-1]), initial=text_offset)),
        }


class ChatAnswer(Answer):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _content(self, text: str, *, is_first: bool) -> Json:
        message = {"role": "assistant", "content": text} if is_first else {"content": text}
        return {"delta" if self.body.stream else "message": message}

    def _logprobs(self, tokens: Sequence[Token], text_offset: int) -> Json:
        content = []
        for token in tokens:
            chosen, *top = (
                {"token": _shown(raw), "logprob": logprob, "bytes": list(raw)} for raw, logprob in self._spelled(token)
            )
            content.append(chosen | {"top_logprobs": top})
        return {"content": content}


def _shown(raw: bytes) -> str:
    """A token that is only part of a character is written as OpenAI writes it, so that no two look alike."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in raw)
