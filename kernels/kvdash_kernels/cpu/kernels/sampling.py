"""Drawing a token from a row of logits, in a few passes over memory that stays in the core's cache.

Top-k, top-p and min-p each keep the tokens whose weight is above some floor. Top-p's floor is never found: a drawn
token that lies outside the cut becomes the floor, and the row is drawn again.
"""

import math

from numba import float32, float64

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.target import WIDTH
from kvdash_kernels.cpu.vectors import exceeds, exp, largest, maximum, spread, total
from kvdash_kernels.cpu.views import Lanes, View, at, spans

# The columns of `cuts`.
TEMPERATURE, TOP_P, TOP_K, MIN_P = range(4)
# Park and Miller's generator gives the few numbers that a row needs after its seed.
MODULUS, MULTIPLIER = 2**31 - 1, 48271
STRETCH_TOKENS = 512
BELOW_ANY_WEIGHT = 1e-30


@kernel
def _weigh(x: View, count: int, temperature: float) -> None:
    """Turn logits into probabilities, scaled so that the largest is 1."""
    peaks, whole = spread(x[0]), count - count % WIDTH
    for start in range(0, whole, WIDTH):
        peaks = maximum(x[Lanes(start, WIDTH)], peaks)
    for token in range(whole, count):
        peaks = maximum(x[token], peaks)
    peak = largest(peaks)
    for lanes in spans(count):
        x[lanes] = exp((x[lanes] - peak) * (1 / temperature))


@kernel
def _mass_above(x: View, count: int, floor: float) -> float:
    mass = spread(0)
    for lanes in spans(count):
        mass += exceeds(x[lanes], floor) * x[lanes]
    return total(mass)


@kernel
def _top_k_floor(x: View, count: int, top_k: float) -> float:
    """By bisection of its logarithm. Tokens that tie with the last one stay."""
    low, high = float32(BELOW_ANY_WEIGHT), float32(1)
    for _ in range(32):
        middle, counts = float32(math.sqrt(float64(low) * high)), spread(0)
        for lanes in spans(count):
            counts += exceeds(x[lanes], middle)
        if total(counts) == top_k:
            return middle
        low, high = (middle, high) if total(counts) > top_k else (low, middle)
    return low


@kernel
def _pick(x: View, count: int, floor: float, mass: float) -> int:
    """The token at which the weights above `floor` add up to `mass`, or the last of them if rounding falls short."""
    found = 0
    for start in range(0, count, STRETCH_TOKENS):
        here = _mass_above(at(x, 0, start), min(STRETCH_TOKENS, count - start), floor)
        if here > 0:
            found = start
            if mass <= here:
                break
            mass -= here
    for token in range(found, min(found + STRETCH_TOKENS, count)):
        if x[token] > floor and mass > 0:
            found, mass = token, mass - x[token]
    return found


@kernel
def draw(task: Task, seeds: View, logits: View, rows: View, cuts: View, count: int) -> None:
    """Each seed, from 1 to `MODULUS - 1`, is replaced by its token. The `rows` of `logits` are overwritten."""
    x, cut, state = at(logits, rows[task.first], 0), at(cuts, task.first, 0), seeds[task.first]
    _weigh(x, count, cut[TEMPERATURE])
    floor = _top_k_floor(x, count, cut[TOP_K]) if 0 < cut[TOP_K] < count else float32(0)
    kept_mass = cut[TOP_P] * _mass_above(x, count, floor) if cut[TOP_P] < 1 else math.inf
    floor = max(floor, float32(cut[MIN_P] * (1 - 2**-23)))
    mass = _mass_above(x, count, floor)
    if not mass > 0:
        seeds[task.first] = -1
        return
    while True:
        token = seeds[task.first] = _pick(x, count, floor, mass * state / MODULUS)
        floor, state = x[token], state * MULTIPLIER % MODULUS
        mass = _mass_above(x, count, floor) if cut[TOP_P] < 1 else float32(0)
        if not (mass > 0 and mass >= kept_mass):
            return
