"""Carries a request's generations to the step loop, and their tokens back to its connection.

All requests share one event loop, so an answer is built and sent a few kilobytes at a time.
"""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.server.problems import problem
from kvdash_inference.engine.server.responses import ResponseBuilder, event
from kvdash_inference.engine.step_loop import StepLoop

logger = logging.getLogger(__name__)

WRITE_CHARACTERS = 16 << 10
SEND_TIMEOUT_S = 120
MAX_UNSENT_ENTRIES = 4_000_000
"""Tokens and alternative log-probabilities that one request may have waiting to be sent."""
# How often that limit is checked for an answer that is not streamed.
CHECK_EVERY_TOKENS = 256

JSON_HEADERS = [(b"content-type", b"application/json")]
STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
]


@dataclass
class Waiter:
    every_tokens: int
    new_tokens: int = 0
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def is_due(self, generation: Generation) -> bool:
        """Asked once for each new token, of which a step may give a generation several."""
        self.new_tokens += 1
        return generation.is_finished or self.new_tokens % self.every_tokens == 0

    async def wait(self) -> None:
        await self.changed.wait()
        self.changed.clear()


class EngineClient:
    """Knows who waits for each generation. The step loop's thread calls `notify` and `fail`."""

    def __init__(self, step_loop: StepLoop) -> None:
        self.step_loop = step_loop
        self.waiters: dict[Generation, Waiter] = {}
        self.failure: str | None = None

    def notify(self, generations: Sequence[Generation]) -> None:
        waiters = ((self.waiters.get(each), each) for each in generations)
        _wake([waiter for waiter, generation in waiters if waiter and waiter.is_due(generation)])

    def fail(self, message: str) -> None:
        self.failure = f"The engine failed: {message}"
        _wake(list(self.waiters.values()))


def _wake(waiters: Sequence[Waiter]) -> None:
    """One hop between the threads, however large the batch."""

    def set_all() -> None:
        for waiter in waiters:
            waiter.changed.set()

    if waiters:
        waiters[0].loop.call_soon_threadsafe(set_all)


class GenerationResponse(Response):
    """Runs a request's generations while the client stays and reads. Leaving frees their blocks."""

    def __init__(self, engine: EngineClient, builder: ResponseBuilder) -> None:
        self._engine = engine
        self._builder = builder
        self._request, self._generations = builder.request, builder.generations
        self._waiter = Waiter(every_tokens=1 if self._request.stream else CHECK_EVERY_TOKENS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._engine.waiters.update(dict.fromkeys(self._generations, self._waiter))
        response = asyncio.create_task(self._respond(send))
        # The body has been read, so the only message left to receive is the connection's end.
        disconnect = asyncio.ensure_future(receive())
        try:
            await asyncio.wait((response, disconnect), return_when=asyncio.FIRST_COMPLETED)
            if response.done():
                response.result()
        except TimeoutError:
            # uvicorn closes the connection of a response that is left unfinished.
            logger.warning("A client read nothing for %s s, and was dropped.", SEND_TIMEOUT_S)
        finally:
            response.cancel()
            disconnect.cancel()
            self._engine.step_loop.abort(self._generations)
            for generation in self._generations:
                del self._engine.waiters[generation]

    async def _respond(self, send: Send) -> None:
        await self._admit()
        if self._request.stream:
            await send({"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS})
            return await self._stream(send)
        while not self._is_finished():
            await self._waiter.wait()
        await send({"type": "http.response.start", "status": 200, "headers": JSON_HEADERS})
        return await _write(send, self._builder.whole(), is_last=True)

    async def _admit(self) -> None:
        admitted = asyncio.wrap_future(self._engine.step_loop.add(self._generations))
        admitted.add_done_callback(lambda _: self._waiter.changed.set())
        while not admitted.done():
            self._require_live_engine()
            await self._waiter.wait()
        admitted.result()

    async def _stream(self, send: Send) -> None:
        try:
            while not self._is_finished():
                await _write(send, self._builder.new_events())
                await self._waiter.wait()
        except HTTPException as error:
            self._engine.step_loop.abort(self._generations)
            ending = event(problem(error.status_code, error.detail))
        else:
            wants_usage = self._request.stream_options.include_usage
            ending = self._builder.usage_event() if wants_usage else ""
        events = chain(self._builder.new_events(), [ending, "data: [DONE]\n\n"])
        await _write(send, events, is_last=True)

    def _is_finished(self) -> bool:
        """Raises `HTTPException` if the request cannot be finished."""
        self._require_live_engine()
        # Read first, because a generation that fails gets its error before it is marked finished.
        is_finished = all(each.is_finished for each in self._generations)
        if failed := next((each for each in self._generations if each.error), None):
            raise HTTPException(400 if failed.is_input_at_fault else 500, failed.error)
        unsent_tokens = sum(len(each.tokens) for each in self._generations)
        if unsent_tokens * (1 + (self._request.alternatives or 0)) > MAX_UNSENT_ENTRIES:
            raise HTTPException(
                400,
                f"More than {MAX_UNSENT_ENTRIES:,} tokens and log-probabilities are waiting to be "
                "sent. Stream the answer and read it as it comes, or lower n or max_tokens.",
            )
        return is_finished

    def _require_live_engine(self) -> None:
        if self._engine.failure:
            raise HTTPException(500, self._engine.failure)


async def _write(send: Send, parts: Iterable[str], *, is_last: bool = False) -> None:
    """Raises `TimeoutError` if the client has stopped reading."""

    async def flush(text: str, more_body: bool) -> None:
        message = {"type": "http.response.body", "body": text.encode(), "more_body": more_body}
        async with asyncio.timeout(SEND_TIMEOUT_S):
            await send(message)

    buffer = ""
    for part in parts:
        buffer += part
        if len(buffer) >= WRITE_CHARACTERS:
            await flush(buffer, more_body=True)
            buffer = ""
            await asyncio.sleep(0)  # `send` yields only to a client that is behind.
    if buffer or is_last:
        await flush(buffer, more_body=not is_last)
