"""From a request's body to the generations that answer it."""

import asyncio
import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import product

from starlette.exceptions import HTTPException

from kvdash_inference.engine.generation import Constraint, Generation
from kvdash_inference.engine.grammars.lark import Grammar
from kvdash_inference.engine.grammars.masks import GrammarMask, MinTokensMask, bitmask_of
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engine.server.chat_prompt import allowed_calls, chat_prompt
from kvdash_inference.engine.server.chat_protocol import ChatRequest
from kvdash_inference.engine.server.protocol import CompletionRequest, GenerationRequest
from kvdash_inference.engine.server.served_model import ServedModel
from kvdash_inference.engine.tools.choice import AllowedCalls
from kvdash_inference.engine.tools.grammar import call_grammar
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.scheduler import require_fit

# Below this, processing a body is quicker than the hop to a thread.
SMALL_BODY_BYTES = 4096
# The tokenizer takes hundreds of times a text's size in memory, so larger bodies take turns.
LARGE_BODY_BYTES = 256 << 10


@dataclass
class ProcessedRequest:
    request: GenerationRequest
    prompts: list[tuple[Sequence[int], SamplingParams]]
    """A prompt's choices share it and the parameters' lists, so `n` multiplies neither."""
    salt: bytes
    grammar: Grammar | None
    calls: AllowedCalls | None
    generations: list[Generation] = field(default_factory=list)


@dataclass(frozen=True)
class InputProcessor:
    model: ServedModel
    _large_body_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def process(self, kind: type[GenerationRequest], body: bytes, salt: str) -> ProcessedRequest:
        """Whatever grows with the body runs on a thread, so that other requests are served."""
        if len(body) < SMALL_BODY_BYTES:
            processed = self._read(kind, body, salt)
        elif len(body) < LARGE_BODY_BYTES:
            processed = await asyncio.to_thread(self._read, kind, body, salt)
        else:
            async with self._large_body_lock:
                processed = await asyncio.to_thread(self._read, kind, body, salt)
        count = len(processed.prompts) * processed.request.n
        masks: Sequence[GrammarMask | None] = [None] * count
        if grammar := processed.grammar:
            masks = await self.model.require_compiler(grammar).masks(grammar, processed.salt, count)
        processed.generations += self._generations(processed, masks)
        return processed

    def require_own_model(self, name: str | None) -> None:
        if name not in (None, self.model.name):
            message = f"There is no model '{name}' here; this engine serves '{self.model.name}'."
            raise HTTPException(404, message)

    def _read(self, kind: type[GenerationRequest], body: bytes, user_salt: str) -> ProcessedRequest:
        request = kind.parse(body)
        self.require_own_model(request.model)
        self.model.defaults.fill_in(request)
        if request.stop and not self.model.tokenizer:
            message = "This model has no tokenizer, so it cannot find a text. Use stop_token_ids."
            raise InputError(message, field="stop")
        # Without a tokenizer there is no text, and the ids are the whole answer.
        request.return_token_ids |= not self.model.tokenizer
        # As a JSON pair, no salt that a client chooses can pass for another user's.
        salt = sha256(json.dumps([user_salt, request.cache_salt]).encode()).digest()
        calls = None
        prompts: Iterable[Sequence[int]]
        if isinstance(request, ChatRequest):
            template = self.model.require_template()
            calls = allowed_calls(request, template)
            prompts = [self._encode(chat_prompt(request, template, calls), add_special_tokens=False)]
        else:
            assert isinstance(request, CompletionRequest)
            prompts = (self._encode(each, request.add_special_tokens) for each in request.prompts)
        with_params = [(prompt, self._params(request, prompt)) for prompt in prompts]
        return ProcessedRequest(request, with_params, salt, _grammar(request, calls), calls)

    def _encode(self, prompt: str | list[int], add_special_tokens: bool) -> Sequence[int]:
        if not isinstance(prompt, str):
            return array("i", prompt)
        tokenizer, limit = self.model.require_tokenizer(), self.model.max_model_len
        if counted_tokens := tokenizer.count_far_past(prompt, limit):
            raise InputError(
                f"This model's maximum context length is {limit} tokens, and the "
                f"prompt alone has {counted_tokens} or more. Shorten the prompt.",
                field="prompt",
            )
        return array("i", tokenizer.encode(prompt, add_special_tokens=add_special_tokens))

    def _params(self, request: GenerationRequest, prompt: Sequence[int]) -> SamplingParams:
        room_tokens = max(1, self.model.max_model_len - len(prompt))
        params = request.sampling_params(room_tokens, self.model.defaults)
        require_fit(len(prompt), params.max_tokens, self.model.max_model_len)
        return params

    def _generations(self, processed: ProcessedRequest, masks: Sequence[GrammarMask | None]) -> Iterator[Generation]:
        request, tokenizer = processed.request, self.model.tokenizer
        # A grammar allows no special token but those that mark calls, which the parser must see.
        skips_special = request.skip_special_tokens and not processed.calls
        choices = product(processed.prompts, range(request.n))
        for ((prompt, params), choice), mask in zip(choices, masks, strict=True):
            yield Generation(
                prompt,
                replace(params, seed=request.seed_of(choice), ignore_eos=params.ignore_eos and not mask),
                cache_salt=processed.salt,
                detokenizer=tokenizer.detokenizer(prompt, params.stop, skips_special) if tokenizer else None,
                eos_token_ids=self.model.eos_token_ids,
                constraint=self._constraint(request, params, mask),
                min_tokens=request.min_tokens,
            )

    def _constraint(
        self, request: GenerationRequest, params: SamplingParams, mask: GrammarMask | None
    ) -> Constraint | None:
        """Nothing can follow a grammar's end, so there `ignore_eos` puts that off as long as it can."""
        min_tokens = params.max_tokens if mask and params.ignore_eos else request.min_tokens
        if not min_tokens:
            return mask
        ends = params.stop_token_ids
        if mask or not params.ignore_eos:
            ends |= self.model.eos_token_ids
        return MinTokensMask(min_tokens, bitmask_of(ends, self.model.vocab_size, inverted=True), mask) if ends else None


def _grammar(request: GenerationRequest, calls: AllowedCalls | None) -> Grammar | None:
    if calls:
        return call_grammar(calls)
    answer = request.response_format.grammar()
    return Grammar.from_rules([f"start: {answer}"], "response_format") if answer else None
