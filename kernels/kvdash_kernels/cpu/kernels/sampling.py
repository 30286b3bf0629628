"""Drawing a token from a row of logits, in a few passes over memory that stays in the core's cache.

Top-k, top-p and min-p each keep the tokens whose weight is above some threshold. Top-p's threshold
is never found: a drawn token that lies outside top-p becomes the threshold, and the row is drawn
again.
"""

import math

from numba import float32, float64

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.target import WIDTH
from kvdash_kernels.cpu.vectors import broadcast, exceeds, exp, maximum, reduce_max, reduce_sum
from kvdash_kernels.cpu.views import Lanes, View, at, spans
from kvdash_kernels.sampling import NO_TOKEN, SEED_MODULUS

# The columns of `params`, and of a penalty's entries.
TEMPERATURE, TOP_P, TOP_K, MIN_P = range(4)
TOKEN, FACTOR, SHIFT = range(3)
# Park and Miller's generator gives the few numbers that a row needs after its seed.
MULTIPLIER = 48271
SEGMENT_TOKENS = 512
BELOW_ANY_WEIGHT = 1e-30


@kernel
def _exponentiate(x: View, count: int, temperature: float) -> None:
    """Turn logits into probabilities, scaled so that the largest is 1."""
    peaks, whole = broadcast(x[0]), count - count % WIDTH
    for start in range(0, whole, WIDTH):
        peaks = maximum(x[Lanes(start, WIDTH)], peaks)
    for token in range(whole, count):
        peaks = maximum(x[token], peaks)
    peak = reduce_max(peaks)
    for lanes in spans(count):
        x[lanes] = exp((x[lanes] - peak) * (1 / temperature))


@kernel
def _mass_above(x: View, count: int, threshold: float) -> float:
    mass = broadcast(0)
    for lanes in spans(count):
        mass += exceeds(x[lanes], threshold) * x[lanes]
    return reduce_sum(mass)


@kernel
def _top_k_threshold(x: View, count: int, top_k: float) -> float:
    """By bisection of its logarithm. Tokens that tie with the last one stay."""
    low, high = float32(BELOW_ANY_WEIGHT), float32(1)
    for _ in range(32):
        middle, counts = float32(math.sqrt(float64(low) * high)), broadcast(0)
        for lanes in spans(count):
            counts += exceeds(x[lanes], middle)
        if reduce_sum(counts) == top_k:
            return middle
        low, high = (middle, high) if reduce_sum(counts) > top_k else (low, middle)
    return low


@kernel
def _pick(x: View, count: int, threshold: float, mass: float) -> int:
    """The token at which the weights above `threshold` add up to `mass`, or the last of them."""
    found = 0
    for start in range(0, count, SEGMENT_TOKENS):
        here = _mass_above(at(x, 0, start), min(SEGMENT_TOKENS, count - start), threshold)
        if here > 0:
            found = start
            if mass <= here:
                break
            mass -= here
    for token in range(found, min(found + SEGMENT_TOKENS, count)):
        if x[token] > threshold and mass > 0:
            found, mass = token, mass - x[token]
    return found


@kernel
def penalise(task: Task, logits: View, starts: View, entries: View) -> None:
    x = at(logits, task.first, 0)
    for entry in range(starts[task.first], starts[task.first + 1]):
        token, factor = int(entries[entry, TOKEN]), entries[entry, FACTOR]
        x[token] = (x[token] / factor if x[token] > 0 else x[token] * factor) + entries[entry, SHIFT]


@kernel
def draw(task: Task, tokens: View, logits: View, rows: View, params: View, seeds: View, count: int) -> None:
    """`logits` is overwritten."""
    row, given, state = rows[task.first], at(params, task.first, 0), seeds[task.first]
    x = at(logits, row, 0)
    _exponentiate(x, count, given[TEMPERATURE])
    threshold = _top_k_threshold(x, count, given[TOP_K]) if 0 < given[TOP_K] < count else float32(0)
    kept_mass = given[TOP_P] * _mass_above(x, count, threshold) if given[TOP_P] < 1 else math.inf
    threshold = max(threshold, float32(given[MIN_P] * (1 - 2**-23)))
    mass = _mass_above(x, count, threshold)
    if not mass > 0:
        tokens[row] = NO_TOKEN
        return
    while True:
        token = tokens[row] = _pick(x, count, threshold, mass * state / SEED_MODULUS)
        threshold, state = x[token], state * MULTIPLIER % SEED_MODULUS
        mass = _mass_above(x, count, threshold) if given[TOP_P] < 1 else float32(0)
        if not (mass > 0 and mass >= kept_mass):
            return
