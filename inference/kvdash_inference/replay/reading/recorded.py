"""What our own traces add: the engine's pace, and its work done as each request came and went."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kvdash_inference.replay.columns import Column
from kvdash_inference.speed.pace import Pace

_SHORTEST_STEP_S = 1e-6


class RecordedRequest(NamedTuple):
    """While it lasted, the engine ran `steps` steps of `tokens` tokens in all."""

    arrived_s: float
    duration_s: float
    steps_before: int
    tokens_before: int
    steps: int
    tokens: int


def fit_pace(work: Column, durations_s: Column) -> Pace:
    """By least squares on steps and tokens. If noise makes a cost negative, steps get all the time."""
    work = work.astype(float)
    step_s, token_s = np.linalg.lstsq(work, durations_s)[0].tolist()
    if step_s < _SHORTEST_STEP_S or token_s <= 0:
        step_s, token_s = float(durations_s.sum() / max(1, work[:, 0].sum())), 0
    return Pace(max(step_s, _SHORTEST_STEP_S), token_s, "fitted to the engine that recorded the trace")


def steady_times_s(requests: Iterable[RecordedRequest], pace: Pace) -> Column:
    """When the requests, given in order, would have come had the engine kept exactly to `pace`.

    Real steps vary, and a chat's next turn waits for its last. On the wall clock's times, a turn
    could arrive in replay before the answer that it quotes. So only idle spells keep their recorded
    length.
    """
    times_s = array("d")
    time_s = end_s = recorded_end_s = 0.0
    for request in requests:
        if request.arrived_s >= recorded_end_s:
            first, start_s = request, end_s + request.arrived_s - recorded_end_s
        steps = request.steps_before - first.steps_before
        tokens = request.tokens_before - first.tokens_before
        time_s = max(time_s, start_s + steps * pace.step_s + tokens * pace.token_s)
        times_s.append(time_s)
        end_s = max(end_s, time_s + request.steps * pace.step_s + request.tokens * pace.token_s)
        recorded_end_s = max(recorded_end_s, request.arrived_s + request.duration_s)
    return np.asarray(times_s)
