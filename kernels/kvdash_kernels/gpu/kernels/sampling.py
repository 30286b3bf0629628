"""Penalties, masks and draws on contiguous float32 logits. A program takes one row.

Top-k, top-p and min-p each keep the tokens whose logit is at least some floor. The first two floors
are found by bisection, a pass over the row at a time, so nothing is sorted.
"""

import triton
import triton.language as tl
from torch import Tensor

from kvdash_kernels.gpu.kernels.tiles import padded
from kvdash_kernels.sampling import NO_TOKEN, SEED_MODULUS

# At least a number for each thread, so that no entry goes to two warps.
_SMALL_TILE = 1024
_DRAW_TILE = 8192
_NO_TOKEN = tl.constexpr(NO_TOKEN)
_SEED_SHARE = tl.constexpr(1 / SEED_MODULUS)
# A token with this logarithm of the peak's probability, or less, is never drawn.
_LEAST_EXPONENT = tl.constexpr(-64.0)


def penalise(logits: Tensor, starts: Tensor, entries: Tensor) -> None:
    _penalise[(len(logits),)](logits, starts, entries, logits.shape[1], _SMALL_TILE)


def mask(logits: Tensor, rows: Tensor, words: Tensor) -> None:
    tiles = triton.cdiv(logits.shape[1], _SMALL_TILE)
    _mask[(len(rows), tiles)](logits, rows, words, logits.shape[1], words.shape[1], _SMALL_TILE)


def draw(tokens: Tensor, logits: Tensor, rows: Tensor, cuts: Tensor, seeds: Tensor) -> None:
    tile = min(_DRAW_TILE, padded(logits.shape[1]))
    _draw[(len(rows),)](tokens, logits, rows, cuts, seeds, logits.shape[1], tile, num_warps=16)


@triton.jit
def _penalise(logits, starts, entries, VOCABULARY: tl.constexpr, TILE: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    stop = tl.load(starts + row + 1)
    for first in range(tl.load(starts + row), stop, TILE):
        index = first + tl.arange(0, TILE)
        entry, live = entries + 3 * index, index < stop
        places = logits + row * VOCABULARY + tl.load(entry, live, 0).to(tl.int32)
        x, factor, shift = tl.load(places, live, 0), tl.load(entry + 1, live, 1), tl.load(entry + 2, live, 0)
        tl.store(places, tl.where(x > 0, x / factor, x * factor) + shift, live)


@triton.jit
def _mask(logits, rows, words, VOCABULARY: tl.constexpr, WORDS: tl.constexpr, TILE: tl.constexpr):
    index = tl.program_id(0).to(tl.int64)
    tokens = tl.program_id(1) * TILE + tl.arange(0, TILE)
    word = tl.load(words + index * WORDS + tokens // 32, tokens < VOCABULARY, -1)
    is_forbidden = (word >> (tokens % 32)) & 1 == 0
    tl.store(logits + tl.load(rows + index) * VOCABULARY + tokens, float("-inf"), is_forbidden)


@triton.jit
def _draw(tokens, logits, rows, cuts, seeds, VOCABULARY: tl.constexpr, TILE: tl.constexpr):
    row, given = tl.load(rows + tl.program_id(0)), cuts + 4 * tl.program_id(0)
    temperature, top_p, top_k, min_p = tl.load(given), tl.load(given + 1), tl.load(given + 2), tl.load(given + 3)
    logits += row * VOCABULARY
    peak = _peak(logits, VOCABULARY, TILE)
    if tl.abs(peak) == float("inf"):
        tl.store(tokens + row, _NO_TOKEN)
        return
    floor = peak + _LEAST_EXPONENT * temperature
    if (top_k > 0) & (top_k < VOCABULARY):
        floor = _raise_floor(logits, floor, peak, None, top_k, VOCABULARY, TILE)
    if top_p < 1:
        kept_mass = top_p * _mass(logits, floor, peak, temperature, VOCABULARY, TILE)
        floor = _raise_floor(logits, floor, peak, temperature, kept_mass, VOCABULARY, TILE)
    if min_p > 0:
        floor = tl.minimum(tl.maximum(floor, peak + tl.log(min_p) * temperature), peak)
    share = tl.load(seeds + tl.program_id(0)).to(tl.float32) * _SEED_SHARE
    mass = share * _mass(logits, floor, peak, temperature, VOCABULARY, TILE)
    tl.store(tokens + row, _pick(logits, floor, peak, temperature, mass, VOCABULARY, TILE))


@triton.jit
def _load_tile(logits, first, VOCABULARY: tl.constexpr, TILE: tl.constexpr):
    tokens = first + tl.arange(0, TILE)
    return tl.load(logits + tokens, tokens < VOCABULARY, float("-inf"))


@triton.jit
def _weights(x, floor, peak, temperature):
    """Probabilities, scaled so that the largest is 1."""
    return tl.where(x >= floor, tl.exp((x - peak) * (1 / temperature)), 0.0)


@triton.jit
def _peak(logits, VOCABULARY: tl.constexpr, TILE: tl.constexpr):
    """A NaN counts as infinite."""
    peaks = tl.full([TILE], float("-inf"), tl.float32)
    for first in range(0, VOCABULARY, TILE):
        x = _load_tile(logits, first, VOCABULARY, TILE)
        peaks = tl.maximum(peaks, tl.where(x == x, x, float("inf")))
    return tl.max(peaks)


@triton.jit
def _mass(logits, floor, peak, temperature, VOCABULARY: tl.constexpr, TILE: tl.constexpr):
    sums = tl.zeros([TILE], tl.float32)
    for first in range(0, VOCABULARY, TILE):
        sums += _weights(_load_tile(logits, first, VOCABULARY, TILE), floor, peak, temperature)
    return tl.sum(sums)


@triton.jit
def _raise_floor(logits, low, peak, temperature, limit, VOCABULARY: tl.constexpr, TILE: tl.constexpr):
    """The lowest logit above which the tokens weigh less than `limit`; with no temperature, 1 each.

    In each round one bound moves to a logit of the row, so the search ends, and soon if logits tie.
    """
    high = peak
    while low < high:
        middle = low / 2 + high / 2
        middle = tl.where((low < middle) & (middle < high), middle, low)
        sums = tl.zeros([TILE], tl.float32)
        above, below = tl.full([TILE], float("inf"), tl.float32), tl.full([TILE], float("-inf"), tl.float32)
        for first in range(0, VOCABULARY, TILE):
            x = _load_tile(logits, first, VOCABULARY, TILE)
            if temperature is None:
                sums += tl.where(x > middle, 1.0, 0.0)
            else:
                sums += tl.where(x > middle, _weights(x, low, peak, temperature), 0.0)
            above = tl.where(x > middle, tl.minimum(above, x), above)
            below = tl.where(x > middle, below, tl.maximum(below, x))
        if tl.sum(sums) >= limit:
            low = tl.min(above)
        else:
            high = tl.max(below)
    return low


@triton.jit
def _pick(logits, floor, peak, temperature, mass, VOCABULARY: tl.constexpr, TILE: tl.constexpr):
    """The token at which the weights add up to `mass`, or the last that has any weight."""
    found, rest = 0, mass
    for first in range(0, VOCABULARY, TILE):
        here = tl.sum(_weights(_load_tile(logits, first, VOCABULARY, TILE), floor, peak, temperature))
        if (here > 0) & (mass > 0):
            found, rest = first, mass
        mass -= here
    weights = _weights(_load_tile(logits, found, VOCABULARY, TILE), floor, peak, temperature)
    is_reached = (weights > 0) & (tl.cumsum(weights) - weights < rest)
    return found + tl.max(tl.where(is_reached, tl.arange(0, TILE), 0))
