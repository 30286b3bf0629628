"""The routes."""

import asyncio
import hmac
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.server.answers import Answer, ChatAnswer, CompletionAnswer
from kvdash_inference.engine.server.bodies import MAX_CHOICES, Body, ChatBody, CompletionBody
from kvdash_inference.engine.server.delivery import Delivery, Switchboard
from kvdash_inference.engine.server.metrics import EngineMetrics
from kvdash_inference.engine.server.problems import HANDLERS, problem_response
from kvdash_inference.engine.text import Tokenizer
from kvdash_inference.errors import InputError
from kvdash_inference.replay.recording import TraceRecorder
from kvdash_inference.scheduling.scheduler import require_fit

BODY_BASE_BYTES = 2**20
BODY_BYTES_PER_TOKEN = 64
# Below this, tokenising is quicker than the hop to a thread.
INLINE_TOKENISING_BYTES = 4096


@dataclass(frozen=True)
class Api:
    name: str
    max_model_len: int
    switchboard: Switchboard
    tokenizer: Tokenizer | None
    eos_token_ids: frozenset[int]
    recorder: TraceRecorder | None
    started_at: int = field(default_factory=lambda: int(time.time()))

    def app(self) -> ASGIApp:
        routes = [
            Route("/v1/completions", self.complete, methods=["POST"]),
            Route("/v1/chat/completions", self.chat, methods=["POST"]),
            Route("/v1/models", self.models),
            Route("/v1/models/{name:path}", self.model),
            Route("/trace", self.trace),
            Route("/health", self.health),
            Route("/metrics", self.metrics),
        ]
        return Starlette(routes=routes, exception_handlers=HANDLERS)

    async def health(self, request: Request) -> Response:
        if self.switchboard.failure:
            raise HTTPException(503, self.switchboard.failure)
        return JSONResponse({"status": "ok"})

    async def metrics(self, request: Request) -> Response:
        metrics = EngineMetrics(self.name, self.switchboard.step_loop)
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)

    async def models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._description()]})

    async def model(self, request: Request) -> Response:
        self._require_own(request.path_params["name"])
        return JSONResponse(self._description())

    async def trace(self, request: Request) -> Response:
        if not self.recorder:
            raise HTTPException(404, "This engine records no trace. Start it with --record-trace.")
        return StreamingResponse(self.recorder.read(), media_type="application/jsonl")

    async def complete(self, request: Request) -> Response:
        content = await self._read(request)
        body = CompletionBody.parse(content)
        if len(body.prompts) * body.n > MAX_CHOICES:
            message = f"{len(body.prompts)} prompts with n = {body.n} make more than {MAX_CHOICES} choices."
            raise InputError(message, field="prompt")

        def encode() -> list[list[int]]:
            return [
                self._text().encode(each, add_special_tokens=body.add_special_tokens) if isinstance(each, str) else each
                for each in body.prompts
            ]

        return await self._answer(CompletionAnswer, request, body, encode, len(content))

    async def chat(self, request: Request) -> Response:
        content = await self._read(request)
        body = ChatBody.parse(content)

        def encode() -> list[list[int]]:
            messages = [message.for_template() for message in body.messages]
            return [self._text().encode_chat(messages, body.chat_template_kwargs.model_dump(exclude_none=True))]

        return await self._answer(ChatAnswer, request, body, encode, len(content))

    async def _answer(
        self, kind: type[Answer], request: Request, body: Body, encode: Callable[[], list[list[int]]], body_bytes: int
    ) -> Response:
        self._require_own(body.model)
        prompts = encode() if body_bytes < INLINE_TOKENISING_BYTES else await asyncio.to_thread(encode)
        # As a JSON pair, no salt that a client chooses can pass for another user's.
        salt = json.dumps([request.headers.get("x-cache-salt", ""), body.cache_salt]).encode()
        generations = [self._generation(body, prompt, choice, salt) for prompt in prompts for choice in range(body.n)]
        spell = self.tokenizer.spell if self.tokenizer else lambda token_id: b"token_id:%d" % token_id
        return Delivery(self.switchboard, kind(self.name, body, generations, spell))

    def _generation(self, body: Body, prompt: Sequence[int], choice: int, salt: bytes) -> Generation:
        params = body.sampling_params(self.max_model_len - len(prompt), choice)
        # The scheduler would refuse it too, but only after the step in progress and a copy for each choice.
        require_fit(len(prompt), params.max_tokens, self.max_model_len)
        if params.stop and not self.tokenizer:
            raise InputError("This model has no tokenizer, so it cannot find a text. Use stop_token_ids.", field="stop")
        text = self.tokenizer.stream(prompt, params.stop) if self.tokenizer else None
        return Generation(prompt, params, cache_salt=salt, text=text, eos_token_ids=self.eos_token_ids)

    def _description(self) -> dict[str, object]:
        model = {"id": self.name, "object": "model", "created": self.started_at, "owned_by": "kvdash"}
        return model | {"max_model_len": self.max_model_len}

    def _require_own(self, model: str | None) -> None:
        if model not in (None, self.name):
            raise HTTPException(404, f"There is no model '{model}' here; this engine serves '{self.name}'.")

    def _text(self) -> Tokenizer:
        if not self.tokenizer:
            raise InputError("This model has no tokenizer, so it takes token ids and no text.", field="prompt")
        return self.tokenizer

    async def _read(self, request: Request) -> bytes:
        limit_bytes = BODY_BASE_BYTES + BODY_BYTES_PER_TOKEN * self.max_model_len
        content = bytearray()
        async for piece in request.stream():
            content += piece
            if len(content) > limit_bytes:
                limit = f"{limit_bytes:,} bytes, the limit for a length of {self.max_model_len} tokens"
                raise HTTPException(413, f"The request is larger than {limit}.")
        return bytes(content)


def behind_key(app: ASGIApp, api_key: str) -> ASGIApp:
    expected = f"Bearer {api_key}".encode()

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        is_allowed = hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), expected)
        await (app if is_allowed else problem_response(401, "This engine needs its key."))(scope, receive, send)

    return guarded
