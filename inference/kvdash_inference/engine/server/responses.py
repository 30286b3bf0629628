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
from kvdash_inference.engine.server.input_processor import ProcessedRequest
from kvdash_inference.engine.server.served_model import ServedModel

Json = dict[str, Any]
Logprob = tuple[bytes, float]

# JSON has no infinity; OpenAI reports an impossible token with this figure.
LOWEST_LOGPROB = -9999.0

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class ResponseBuilder:
    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, model: ServedModel, processed: ProcessedRequest) -> None:
        self.request = processed.request
        self.generations = processed.generations
        self._token_bytes = model.tokenizer.token_bytes if model.tokenizer else b"token_id:%d".__mod__
        identifier = f"{self.id_prefix}-{uuid.uuid4().hex}"
        self._head = {"id": identifier, "created": int(time.time()), "model": model.name}
        self._sent_characters = [0] * len(self.generations)
        self._sent_tokens = [0] * len(self.generations)

    def whole(self) -> Iterator[str]:
        choices = [self._choice(index, each.tokens) for index, each in enumerate(self.generations)]
        fields = {"object": self.whole_object, "choices": choices, "usage": self._usage()}
        return _json_parts(self._head | fields)

    def new_events(self) -> Iterator[str]:
        """An event for each token that has not been sent. The generation then forgets it."""
        options = self.request.stream_options
        has_usage = options.include_usage and options.continuous_usage_stats
        for index, generation in enumerate(self.generations):
            for token in generation.take_tokens():
                choices = [self._choice(index, [token])]
                usage = {"usage": _usage_of([generation], self._sent_tokens[index])} if has_usage else {}
                yield self._chunk(choices=choices, **usage)

    def usage_event(self) -> str:
        return self._chunk(choices=[], usage=self._usage())

    def _chunk(self, **fields: object) -> str:
        return event(self._head | {"object": self.chunk_object, **fields})

    def _choice(self, index: int, tokens: Sequence[OutputToken]) -> Json:
        text = "".join(token.text for token in tokens)
        text_offset = self._sent_characters[index]
        choice = {
            "index": index,
            "logprobs": self._logprobs(tokens, text_offset) if tokens[0].logprobs else None,
            **self._content(index, text, tokens[-1].finish_reason),
        }
        if self.request.return_token_ids:
            choice["token_ids"] = (token.id for token in tokens)
        self._sent_characters[index] = text_offset + len(text)
        self._sent_tokens[index] += len(tokens)
        return choice

    def _usage(self) -> Json:
        completion_tokens = sum(generation.token_count for generation in self.generations)
        return _usage_of(self.generations[:: self.request.n], completion_tokens)

    def _chosen(self, token: OutputToken) -> Logprob:
        assert token.logprobs
        return self._token_bytes(token.id), max(LOWEST_LOGPROB, token.logprobs.chosen)

    def _top(self, token: OutputToken) -> list[Logprob]:
        assert token.logprobs
        top = token.logprobs.top
        return [(self._token_bytes(each), max(LOWEST_LOGPROB, logprob)) for each, logprob in top]

    def _content(self, index: int, text: str, finish_reason: str | None) -> Json:
        raise NotImplementedError

    def _logprobs(self, tokens: Sequence[OutputToken], text_offset: int) -> Json:
        raise NotImplementedError


class CompletionBuilder(ResponseBuilder):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def _content(self, index: int, text: str, finish_reason: str | None) -> Json:
        return {"text": text, "finish_reason": finish_reason}

    def _logprobs(self, tokens: Sequence[OutputToken], text_offset: int) -> Json:
        places = ([*self._top(token), self._chosen(token)] for token in tokens)
        lengths = (len(token.text) for token in tokens[:-1])
        return {
            "tokens": (printable(raw) for raw, _ in map(self._chosen, tokens)),
            "token_logprobs": (logprob for _, logprob in map(self._chosen, tokens)),
            "top_logprobs": ({printable(raw): value for raw, value in each} for each in places),
            "text_offset": accumulate(lengths, initial=text_offset),
        }


def _usage_of(one_for_each_prompt: Sequence[Generation], completion_tokens: int) -> Json:
    prompt_tokens = sum(len(generation.prompt) for generation in one_for_each_prompt)
    cached_tokens = sum(generation.cached_tokens for generation in one_for_each_prompt)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
    }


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


def printable(raw: bytes) -> str:
    """Part of a character is written as OpenAI writes it, so that no two tokens look alike."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in raw)
