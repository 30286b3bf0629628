"""The routes."""

import hmac
import time
from dataclasses import dataclass, field

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from kvdash_inference.engine.server.chat_protocol import ChatRequest
from kvdash_inference.engine.server.chat_responses import ChatBuilder
from kvdash_inference.engine.server.input_processor import InputProcessor
from kvdash_inference.engine.server.metrics import EngineMetrics
from kvdash_inference.engine.server.problems import HANDLERS, problem_response
from kvdash_inference.engine.server.protocol import CompletionRequest, GenerationRequest
from kvdash_inference.engine.server.responses import CompletionBuilder, ResponseBuilder
from kvdash_inference.engine.server.streaming import EngineClient, GenerationResponse
from kvdash_inference.replay.recording import TraceRecorder

BODY_BASE_BYTES = 2**20
BODY_BYTES_PER_TOKEN = 64
# A step that takes longer has hung. On a CPU, a large model's prefill can rightly take minutes.
LONGEST_STEP_S = {"cuda": 60, "cpu": 300}


@dataclass(frozen=True)
class Api:
    inputs: InputProcessor
    engine: EngineClient
    recorder: TraceRecorder | None
    device: str = "cpu"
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
        app = Starlette(routes=routes, exception_handlers=HANDLERS)
        app.router.default = _no_such_route
        return app

    async def health(self, request: Request) -> Response:
        if self.engine.failure:
            raise HTTPException(503, self.engine.failure)
        started_s = self.engine.step_loop.step_started_s
        if started_s is not None and (step_s := time.monotonic() - started_s) > LONGEST_STEP_S[self.device]:
            raise HTTPException(503, f"A step has run for {step_s:.0f} s, so a rank has probably hung.")
        return JSONResponse({"status": "ok"})

    async def metrics(self, request: Request) -> Response:
        metrics = EngineMetrics(self.inputs.model.name, self.engine.step_loop)
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)

    async def models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._description()]})

    async def model(self, request: Request) -> Response:
        self.inputs.require_own_model(request.path_params["name"])
        return JSONResponse(self._description())

    async def trace(self, request: Request) -> Response:
        if not self.recorder:
            raise HTTPException(404, "This engine records no trace. Start it with --record-trace.")
        return StreamingResponse(self.recorder.read(), media_type="application/jsonl")

    async def complete(self, request: Request) -> Response:
        return await self._generate(request, CompletionRequest, CompletionBuilder)

    async def chat(self, request: Request) -> Response:
        return await self._generate(request, ChatRequest, ChatBuilder)

    async def _generate(
        self, request: Request, kind: type[GenerationRequest], builder: type[ResponseBuilder]
    ) -> Response:
        salt = request.headers.get("x-cache-salt", "")
        processed = await self.inputs.process(kind, await self._read(request), salt)
        return GenerationResponse(self.engine, builder(self.inputs.model, processed))

    def _description(self) -> dict[str, object]:
        return {
            "id": self.inputs.model.name,
            "object": "model",
            "created": self.started_at,
            "owned_by": "kvdash",
            "max_model_len": self.inputs.model.max_model_len,
        }

    async def _read(self, request: Request) -> bytes:
        tokens = self.inputs.model.max_model_len
        limit_bytes = BODY_BASE_BYTES + BODY_BYTES_PER_TOKEN * tokens
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit_bytes:
                limit = f"{limit_bytes:,} bytes, the limit for a length of {tokens} tokens"
                raise HTTPException(413, f"The request is larger than {limit}.")
        return bytes(body)


async def _no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    """Newer clients call /v1/responses unless they are told otherwise."""
    paths = "/v1/models, /v1/completions, /v1/chat/completions"
    raise HTTPException(404, f"Nothing is at this address. The engine has {paths}.")


def require_api_key(app: ASGIApp, api_key: str) -> ASGIApp:
    expected = f"Bearer {api_key}".encode()

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"]).get(b"authorization", b"")
        if hmac.compare_digest(given, expected):
            return await app(scope, receive, send)
        return await problem_response(401, "This engine needs its key.")(scope, receive, send)

    return guarded
