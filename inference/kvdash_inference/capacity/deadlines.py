"""Deadlines for calls into a library that has none of its own.

A call runs on a daemon thread, which is left behind if it is late, and so holds up neither its
caller nor an exit.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_LOOKS_A_SILENCE = 20


def call_within(seconds: float, call: Callable[[], Result]) -> Result:
    """Raises `TimeoutError` if the call takes longer."""
    return _start(call).result(seconds)


def call_while_alive(silence_s: float, call: Callable[[], Result], sign_of_life: Callable[[], object]) -> Result:
    """Raises `TimeoutError` once `sign_of_life` has given the same value for `silence_s`."""
    future, last_sign, changed_s = _start(call), sign_of_life(), time.monotonic()
    while not wait([future], silence_s / _LOOKS_A_SILENCE).done:
        if (sign := sign_of_life()) != last_sign:
            last_sign, changed_s = sign, time.monotonic()
        elif time.monotonic() - changed_s > silence_s:
            raise TimeoutError
    return future.result()


def map_together(call: Callable[[Item], Result], items: Sequence[Item], *, at_once: int) -> list[Result]:
    """As a thread pool's `map`, but an exit does not wait for these threads."""
    results: list[Result] = []
    for first in range(0, len(items), at_once):
        futures = [_start(call, item) for item in items[first : first + at_once]]
        results += [future.result() for future in futures]
    return results


def _start(call: Callable[..., Result], *arguments: object) -> Future[Result]:
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="hub", daemon=True).start()
    return future
