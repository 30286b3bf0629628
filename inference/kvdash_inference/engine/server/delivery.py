"""Carries a request's generations to the step loop, and their tokens back to its connection."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.server.answers import Answer, Json
from kvdash_inference.engine.server.problems import problem, problem_response
from kvdash_inference.engine.step_loop import StepLoop

EVENT_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


@dataclass(frozen=True)
class Listener:
    wants_every_token: bool
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Switchboard:
    """Knows who waits for each generation. `announce` and `fail` are called from the step loop's thread."""

    def __init__(self, step_loop: StepLoop) -> None:
        self.step_loop = step_loop
        self.listeners: dict[Generation, Listener] = {}
        self.failure: str | None = None

    def announce(self, generations: Sequence[Generation]) -> None:
        listeners = ((generation, self.listeners.get(generation)) for generation in generations)
        _wake([each for generation, each in listeners if each and (each.wants_every_token or generation.is_finished)])

    def fail(self, message: str) -> None:
        self.failure = f"The engine failed: {message}"
        _wake(list(self.listeners.values()))


def _wake(listeners: Sequence[Listener]) -> None:
    """One hop between the threads, however large the batch."""

    def set_all() -> None:
        for listener in listeners:
            listener.news.set()

    if listeners:
        listeners[0].loop.call_soon_threadsafe(set_all)


class Delivery(Response):
    """Runs an answer's generations for as long as the client stays; its leaving frees their blocks."""

    def __init__(self, switchboard: Switchboard, answer: Answer) -> None:
        self._switchboard = switchboard
        self._answer = answer
        self._listener = Listener(wants_every_token=answer.body.stream)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        switchboard, generations = self._switchboard, self._answer.generations
        switchboard.listeners.update(dict.fromkeys(generations, self._listener))
        delivery = asyncio.create_task(self._deliver(scope, receive, send))
        # The body has been read, so the only message left to receive is the end of the connection.
        departure = asyncio.ensure_future(receive())
        try:
            await asyncio.wait((delivery, departure), return_when=asyncio.FIRST_COMPLETED)
            if delivery.done():
                delivery.result()
        finally:
            delivery.cancel()
            departure.cancel()
            switchboard.step_loop.end(generations)
            for generation in generations:
                del switchboard.listeners[generation]

    async def _deliver(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._admit()
        if self._answer.body.stream and not self._switchboard.failure:
            return await self._stream(send)
        while not self._is_over():
            await self._hear()
        failure = self._switchboard.failure
        response = problem_response(500, failure) if failure else JSONResponse(self._answer.whole())
        return await response(scope, receive, send)

    async def _admit(self) -> None:
        admitted = asyncio.wrap_future(self._switchboard.step_loop.add(self._answer.generations))
        admitted.add_done_callback(lambda _: self._listener.news.set())
        while not (admitted.done() or self._switchboard.failure):
            await self._hear()
        if admitted.done():
            admitted.result()

    async def _stream(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": EVENT_STREAM_HEADERS})
        while not self._is_over():
            if chunks := self._answer.new_chunks():
                await send({"type": "http.response.body", "body": _events(chunks), "more_body": True})
            else:
                await self._hear()
        chunks = self._answer.new_chunks()
        if failure := self._switchboard.failure:
            chunks.append(problem(500, failure))
        elif self._answer.body.stream_options.include_usage:
            chunks.append(self._answer.usage_chunk())
        await send({"type": "http.response.body", "body": _events(chunks) + b"data: [DONE]\n\n"})

    def _is_over(self) -> bool:
        return bool(self._switchboard.failure) or all(each.is_finished for each in self._answer.generations)

    async def _hear(self) -> None:
        await self._listener.news.wait()
        self._listener.news.clear()


def _events(chunks: Sequence[Json]) -> bytes:
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks).encode()
