"""From a request's body to the generations that answer it."""

import asyncio
import json
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256

from starlette.exceptions import HTTPException

from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.server.protocol import ChatRequest, CompletionRequest, GenerationRequest
from kvdash_inference.engine.text import Tokenizer
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.scheduler import require_fit

# Below this, processing a body is quicker than the hop to a thread.
SMALL_BODY_BYTES = 4096
# The tokenizer takes hundreds of times a text's size in memory, so larger bodies take turns.
LARGE_BODY_BYTES = 256 << 10

Processed = tuple[GenerationRequest, list[Generation]]


@dataclass(frozen=True)
class InputProcessor:
    model_name: str
    max_model_len: int
    tokenizer: Tokenizer | None
    eos_token_ids: frozenset[int]
    _large_body_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def process(self, kind: type[GenerationRequest], body: bytes, salt: str) -> Processed:
        """Whatever grows with the body runs on a thread, so that other requests are served."""
        if len(body) < SMALL_BODY_BYTES:
            return self._process(kind, body, salt)
        if len(body) < LARGE_BODY_BYTES:
            return await asyncio.to_thread(self._process, kind, body, salt)
        async with self._large_body_lock:
            return await asyncio.to_thread(self._process, kind, body, salt)

    def require_own_model(self, name: str | None) -> None:
        if name not in (None, self.model_name):
            message = f"There is no model '{name}' here; this engine serves '{self.model_name}'."
            raise HTTPException(404, message)

    def _process(self, kind: type[GenerationRequest], body: bytes, user_salt: str) -> Processed:
        request = kind.parse(body)
        self.require_own_model(request.model)
        if request.stop and not self.tokenizer:
            message = "This model has no tokenizer, so it cannot find a text. Use stop_token_ids."
            raise InputError(message, field="stop")
        # Without a tokenizer there is no text, and the ids are the whole answer.
        request.return_token_ids |= not self.tokenizer
        # As a JSON pair, no salt that a client chooses can pass for another user's.
        salt = sha256(json.dumps([user_salt, request.cache_salt]).encode()).digest()
        generations: list[Generation] = []
        for prompt in self._prompts(request):
            generations += self._choices(request, array("i", prompt), salt)
        return request, generations

    def _prompts(self, request: GenerationRequest) -> Iterator[Sequence[int]]:
        if isinstance(request, ChatRequest):
            messages = [message.for_template() for message in request.messages]
            variables = request.chat_template_kwargs.model_dump(exclude_none=True)
            text = self._require_tokenizer().render_chat(messages, variables)
            yield self._encode(text, add_special_tokens=False)
            return
        assert isinstance(request, CompletionRequest)
        for prompt in request.prompts:
            is_text = isinstance(prompt, str)
            yield self._encode(prompt, request.add_special_tokens) if is_text else prompt

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        tokenizer = self._require_tokenizer()
        if counted_tokens := tokenizer.count_far_past(text, self.max_model_len):
            raise InputError(
                f"This model's maximum context length is {self.max_model_len} tokens, and the "
                f"prompt alone has {counted_tokens} or more. Shorten the prompt.",
                field="prompt",
            )
        return tokenizer.encode(text, add_special_tokens=add_special_tokens)

    def _choices(self, request: GenerationRequest, prompt: Sequence[int], salt: bytes) -> Iterator[Generation]:
        """They share the prompt and the parameters' lists, so `n` multiplies neither."""
        shared = request.sampling_params(room_tokens=max(1, self.max_model_len - len(prompt)))
        require_fit(len(prompt), shared.max_tokens, self.max_model_len)
        tokenizer = self.tokenizer
        for choice in range(request.n):
            yield Generation(
                prompt,
                replace(shared, seed=request.seed_of(choice)),
                cache_salt=salt,
                detokenizer=tokenizer.detokenizer(prompt, shared.stop) if tokenizer else None,
                eos_token_ids=self.eos_token_ids,
            )

    def _require_tokenizer(self) -> Tokenizer:
        if not self.tokenizer:
            message = "This model has no tokenizer, so it takes token ids and no text."
            raise InputError(message, field="prompt")
        return self.tokenizer
