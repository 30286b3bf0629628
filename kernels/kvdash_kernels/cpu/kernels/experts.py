"""Routing, the sort that gives each expert its rows side by side, and the weighted sum of their results."""

import math
from typing import NamedTuple

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.kernels.dense import PRODUCT_ROWS, Ending, sigmoid
from kvdash_kernels.cpu.vectors import exp, spread
from kvdash_kernels.cpu.views import View, at, spans


class Choices(NamedTuple):
    """[tokens, top_k] each. `picks` holds experts after `route`, and their sorted rows after `sort`."""

    picks: View
    weights: View
    top_k: int
    experts: int


class Rule(NamedTuple):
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
def _drop_groups(merit: View, worth: View, rule: Rule, size: int) -> None:
    for group in range(rule.groups):
        best = second = -math.inf
        for i in range(group * size, (group + 1) * size):
            best, second = max(best, merit[i]), max(second, min(best, merit[i]))
        worth[group] = -(best + second if rule.sigmoid else best)
    for _ in range(rule.groups - rule.top_groups):
        loser = _best(worth, rule.groups)
        worth[loser] = -math.inf
        for lanes in spans(size):
            at(merit, 0, loser * size)[lanes] = -math.inf


@kernel
def route(task: Task, logits: View, choices: Choices, rule: Rule, scratch: View) -> None:
    experts, merit = choices.experts, at(scratch, task.thread, 0)
    for row in range(task.first, task.last):
        scores = at(logits, row, 0)
        peak, whole = scores[_best(scores, experts)], 0.0
        for lanes in spans(experts):
            scores[lanes] = sigmoid(scores[lanes]) if rule.sigmoid else exp(scores[lanes] - peak)
        for expert in range(experts):
            whole += scores[expert]
        for lanes in spans(experts):
            scores[lanes] /= 1 if rule.sigmoid else whole
            merit[lanes] = scores[lanes] + rule.bias[lanes] if rule.bias else scores[lanes]
        if rule.top_groups < rule.groups:
            _drop_groups(merit, at(merit, 0, experts), rule, experts // rule.groups)
        chosen = 1e-20
        for rank in range(choices.top_k):
            expert = _best(merit, experts)
            merit[expert] = -math.inf
            choices.picks[row, rank], choices.weights[row, rank] = expert, scores[expert]
            chosen += scores[expert]
        for lanes in spans(choices.top_k):
            choices.weights[row, lanes] *= rule.scale / chosen if rule.normalise else rule.scale


@kernel
def sort(task: Task, choices: Choices, tokens: View, segments: View, cursors: View, given: View, counts: View) -> None:
    """For `given[0]` tokens, list each sorted row's token and each expert's `segments`; `counts` gets their lengths."""
    for expert in range(choices.experts):
        cursors[expert] = 0
    for token in range(given[0]):
        for rank in range(choices.top_k):
            cursors[choices.picks[token, rank]] += 1
    rows = count = 0
    for expert in range(choices.experts):
        cursors[expert], rows = rows, rows + cursors[expert]
        for first in range(cursors[expert], rows, PRODUCT_ROWS):
            segments[count, 0], segments[count, 1], segments[count, 2] = first, min(first + PRODUCT_ROWS, rows), expert
            count += 1
    counts[0], counts[1] = rows, count
    for token in range(given[0]):
        for rank in range(choices.top_k):
            expert = choices.picks[token, rank]
            choices.picks[token, rank], tokens[cursors[expert]] = cursors[expert], token
            cursors[expert] += 1


@kernel
def mix(
    task: Task, out: View, results: View, choices: Choices, shared: View, shared_gate: View, width: int, ending: Ending
) -> None:
    for row in range(task.first, task.last):
        share = sigmoid(spread(shared_gate[row, 0])) if shared_gate else spread(1)
        for lanes in spans(width):
            y = shared[row, lanes] * share if shared else spread(0)
            for rank in range(choices.top_k):
                y += results[choices.picks[row, rank], lanes] * choices.weights[row, rank]
            out[row, lanes] = out[row, lanes] + y * ending.scale if ending.adds else y
