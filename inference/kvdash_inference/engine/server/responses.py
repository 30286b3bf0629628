"""Generations as OpenAI's response objects, whole or in chunks.

What grows with the answer is a generator, so that it is built only as fast as it is sent.
"""

import json
import time
import uuid
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, ClassVar

from kvdash_inference.engine.generation import Generation, OutputToken
from kvdash_inference.engine.server.protocol import GenerationRequest
from kvdash_inference.engine.text import Tokenizer

Json = dict[str, Any]
Logprob = tuple[bytes, float]

# JSON has no infinity; OpenAI reports an impossible token with this figure.
LOWEST_LOGPROB = -9999.0

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class ResponseBuilder:
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(
        self,
        model: str,
        request: GenerationRequest,
        generations: Sequence[Generation],
        tokenizer: Tokenizer | None,
    ) -> None:
        self.request = request
        self.generations = generations
        self._token_bytes = tokenizer.token_bytes if tokenizer else b"token_id:%d".__mod__
        identifier = f"{self.id_prefix}-{uuid.uuid4().hex}"
        self._head = {"id": identifier, "created": int(time.time()), "model": model}
        self._sent_characters: dict[int, int] = {}

    def whole(self) -> Iterator[str]:
        choices = [self._choice(index, each.tokens) for index, each in enumerate(self.generations)]
        fields = {"object": self.whole_object, "choices": choices, "usage": self._usage()}
        return _json_parts(self._head | fields)

    def new_events(self) -> Iterator[str]:
        """An event for each token that has not been sent. The generation then forgets it."""
        for index, generation in enumerate(self.generations):
            for token in generation.take_tokens():
                yield self._chunk(choices=[self._choice(index, [token])])

    def usage_event(self) -> str:
        return self._chunk(choices=[], usage=self._usage())

    def _chunk(self, **fields: object) -> str:
        return event(self._head | {"object": self.chunk_object, **fields})

    def _choice(self, index: int, tokens: Sequence[OutputToken]) -> Json:
        text = "".join(token.text for token in tokens)
        text_offset = self._sent_characters.get(index, 0)
        choice = {
            "index": index,
            **self._content(text, is_first=index not in self._sent_characters),
            "logprobs": self._logprobs(tokens, text_offset) if tokens[0].logprobs else None,
            "finish_reason": tokens[-1].finish_reason,
        }
        if self.request.return_token_ids:
            choice["token_ids"] = (token.id for token in tokens)
        self._sent_characters[index] = text_offset + len(text)
        return choice

    def _usage(self) -> Json:
        one_for_each_prompt = self.generations[:: self.request.n]
        prompt_tokens = sum(len(generation.prompt) for generation in one_for_each_prompt)
        cached_tokens = sum(generation.cached_tokens for generation in one_for_each_prompt)
        completion_tokens = sum(generation.token_count for generation in self.generations)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
        }

    def _chosen(self, token: OutputToken) -> Logprob:
        assert token.logprobs
        return self._token_bytes(token.id), max(LOWEST_LOGPROB, token.logprobs.chosen)

    def _top(self, token: OutputToken) -> list[Logprob]:
        assert token.logprobs
        top = token.logprobs.top
        return [(self._token_bytes(each), max(LOWEST_LOGPROB, logprob)) for each, logprob in top]

    def _content(self, text: str, *, is_first: bool) -> Json:
        raise NotImplementedError

    def _logprobs(self, tokens: Sequence[OutputToken], text_offset: int) -> Json:
        raise NotImplementedError


class CompletionBuilder(ResponseBuilder):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _content(self, text: str, *, is_first: bool) -> Json:
        return {"text": text}

    def _logprobs(self, tokens: Sequence[OutputToken], text_offset: int) -> Json:
        places = ([*self._top(token), self._chosen(token)] for token in tokens)
        lengths = (len(token.text) for token in tokens[:-1])
        return {
            "tokens": (_printable(raw) for raw, _ in map(self._chosen, tokens)),
            "token_logprobs": (logprob for _, logprob in map(self._chosen, tokens)),
            "top_logprobs": ({_printable(raw): value for raw, value in each} for each in places),
            "text_offset": accumulate(lengths, initial=text_offset),
        }


class ChatBuilder(ResponseBuilder):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _content(self, text: str, *, is_first: bool) -> Json:
        message = {"role": "assistant", "content": text} if is_first else {"content": text}
        return {"delta" if self.request.stream else "message": message}

    def _logprobs(self, tokens: Sequence[OutputToken], text_offset: int) -> Json:
        def entry(raw: bytes, logprob: float) -> Json:
            return {"token": _printable(raw), "logprob": logprob, "bytes": list(raw)}

        def place(token: OutputToken) -> Json:
            top = [entry(*each) for each in self._top(token)]
            return entry(*self._chosen(token)) | {"top_logprobs": top}

        return {"content": map(place, tokens)}


def event(data: Json) -> str:
    return f"data: {json.dumps(data, default=list)}\n\n"


def _json_parts(value: object) -> Iterator[str]:
    """JSON in short strings. An iterator becomes an array, each of whose items is one string."""
    if isinstance(value, dict):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f'{"," if index else ""}"{key}":'
            yield from _json_parts(item)
        yield "}"
    elif isinstance(value, list | Iterator):
        yield "["
        for index, item in enumerate(value):
            yield "," if index else ""
            yield from _json_parts(item) if isinstance(value, list) else [_to_json(item)]
        yield "]"
    else:
        yield _to_json(value)


def _printable(raw: bytes) -> str:
    """Part of a character is written as OpenAI writes it, so that no two tokens look alike."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in raw)
