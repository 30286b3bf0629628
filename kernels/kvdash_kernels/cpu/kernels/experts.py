"""Routing, the sort that groups each expert's rows, and the weighted sum of their results."""

import math
from typing import NamedTuple

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.kernels.dense import PRODUCT_ROWS, Epilogue, sigmoid
from kvdash_kernels.cpu.vectors import broadcast, exp
from kvdash_kernels.cpu.views import View, at, spans


class TopK(NamedTuple):
    """[tokens, top_k] each. `picks` has experts after `route`, and sorted rows after `sort`."""

    picks: View
    weights: View
    top_k: int
    experts: int


class Routing(NamedTuple):
    sigmoid: bool
    normalise: bool
    scale: float
    bias: View
    groups: int
    top_groups: int


@kernel
def _best(x: View, count: int) -> int:
    best = 0
    for i in range(1, count):
        if x[i] > x[best]:
            best = i
    return best


@kernel
def _drop_groups(biased: View, group_scores: View, routing: Routing, size: int) -> None:
    for group in range(routing.groups):
        best = second = -math.inf
        for i in range(group * size, (group + 1) * size):
            best, second = max(best, biased[i]), max(second, min(best, biased[i]))
        group_scores[group] = -(best + second if routing.sigmoid else best)
    for _ in range(routing.groups - routing.top_groups):
        loser = _best(group_scores, routing.groups)
        group_scores[loser] = -math.inf
        for lanes in spans(size):
            at(biased, 0, loser * size)[lanes] = -math.inf


@kernel
def route(task: Task, logits: View, choices: TopK, routing: Routing, scratch: View) -> None:
    experts, biased = choices.experts, at(scratch, task.thread, 0)
    for row in range(task.first, task.last):
        scores = at(logits, row, 0)
        peak, whole = scores[_best(scores, experts)], 0.0
        for lanes in spans(experts):
            scores[lanes] = sigmoid(scores[lanes]) if routing.sigmoid else exp(scores[lanes] - peak)
        for expert in range(experts):
            whole += scores[expert]
        for lanes in spans(experts):
            scores[lanes] /= 1 if routing.sigmoid else whole
            biased[lanes] = scores[lanes] + routing.bias[lanes] if routing.bias else scores[lanes]
        if routing.top_groups < routing.groups:
            _drop_groups(biased, at(biased, 0, experts), routing, experts // routing.groups)
        chosen = 1e-20
        for rank in range(choices.top_k):
            expert = _best(biased, experts)
            biased[expert] = -math.inf
            choices.picks[row, rank], choices.weights[row, rank] = expert, scores[expert]
            chosen += scores[expert]
        for lanes in spans(choices.top_k):
            choices.weights[row, lanes] *= routing.scale / chosen if routing.normalise else routing.scale


@kernel
def sort(task: Task, choices: TopK, tokens: View, segments: View, cursors: View, given: View, counts: View) -> None:
    """Fill `tokens` and `segments` for `given[0]` tokens, and put their lengths in `counts`."""
    for expert in range(choices.experts):
        cursors[expert] = 0
    for token in range(given[0]):
        for rank in range(choices.top_k):
            cursors[choices.picks[token, rank]] += 1
    rows = count = 0
    for expert in range(choices.experts):
        cursors[expert], rows = rows, rows + cursors[expert]
        for first in range(cursors[expert], rows, PRODUCT_ROWS):
            last = min(first + PRODUCT_ROWS, rows)
            segments[count, 0], segments[count, 1], segments[count, 2] = first, last, expert
            count += 1
    counts[0], counts[1] = rows, count
    for token in range(given[0]):
        for rank in range(choices.top_k):
            expert = choices.picks[token, rank]
            choices.picks[token, rank], tokens[cursors[expert]] = cursors[expert], token
            cursors[expert] += 1


@kernel
def mix(
    task: Task, out: View, results: View, choices: TopK, shared: View, shared_gate: View, width: int, epilogue: Epilogue
) -> None:
    for row in range(task.first, task.last):
        share = sigmoid(broadcast(shared_gate[row, 0])) if shared_gate else broadcast(1)
        for lanes in spans(width):
            y = shared[row, lanes] * share if shared else broadcast(0)
            for rank in range(choices.top_k):
                y += results[choices.picks[row, rank], lanes] * choices.weights[row, rank]
            out[row, lanes] = out[row, lanes] + y * epilogue.scale if epilogue.adds else y
