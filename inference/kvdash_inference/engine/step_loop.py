"""Runs an engine on one thread, and lets other threads give it work between steps."""

import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.scheduler import Overloaded


class StepLoop:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.step_started_s: float | None = None
        """When the step that is running began, on the monotonic clock."""
        self._occupancy = engine.scheduler.occupancy()
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._is_running = True

    def figures(self) -> dict[str, Any]:
        """The occupancy and the counters, as of the last step."""
        outputs = self.engine.outputs
        return self._occupancy.to_json() | {
            "generated_tokens": outputs.generated_tokens,
            "draft_tokens": outputs.draft_tokens,
            "accepted_draft_tokens": outputs.accepted_draft_tokens,
            "corrupted_requests": self.engine.corrupted_requests,
            "request_counters": outputs.requests.counters.copy(),
        }

    def add(self, generations: Sequence[Generation]) -> Future[None]:
        """The future says whether the engine took them."""
        admitted: Future[None] = Future()
        admitted.set_running_or_notify_cancel()
        self._commands.put(partial(self._admit, generations, admitted))
        return admitted

    def abort(self, generations: Sequence[Generation]) -> None:
        self._commands.put(partial(self.engine.abort, *generations))

    def stop(self) -> None:
        self._commands.put(partial(setattr, self, "_is_running", False))

    def fail(self, error: Exception) -> None:
        """Make `run` raise this, even while the engine is idle."""

        def raise_error() -> None:
            raise error

        self._commands.put(raise_error)

    def run(self, on_tokens: Callable[[list[Generation]], None]) -> None:
        scheduler = self.engine.scheduler
        while self._is_running:
            if self.engine.has_work and self._commands.empty():
                self.step_started_s = time.monotonic()
                advanced = self.engine.step()
                self.step_started_s = None
                self._occupancy = scheduler.occupancy()
                on_tokens(advanced)
            else:
                self._commands.get()()
                self._occupancy = scheduler.occupancy()

    def _admit(self, generations: Sequence[Generation], admitted: Future[None]) -> None:
        try:
            self.engine.add(*generations)
        except (InputError, Overloaded) as error:
            admitted.set_exception(error)
        else:
            admitted.set_result(None)
