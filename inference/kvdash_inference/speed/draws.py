"""Lengths and arrival times. They are the same at every call, so that set-ups compare fairly."""

from functools import lru_cache
from itertools import accumulate
from math import log
from random import Random


@lru_cache(maxsize=256)
def even_draws(count: int, seed: str) -> tuple[float, ...]:
    """Evenly spaced from 0 to 1, in a random order: even a short run then has the right mean."""
    draws = [(index + 0.5) / count for index in range(count)]
    Random(seed).shuffle(draws)
    return tuple(draws)


def lengths(mean: int, range_ratio: float, count: int, seed: str) -> list[int]:
    if not range_ratio:
        return [mean] * count
    shortest, width = mean * (1 - range_ratio) + 0.5, 2 * mean * range_ratio
    return [int(shortest + width * draw) or 1 for draw in even_draws(count, seed)]


@lru_cache(maxsize=64)
def poisson_times_s(count: int, seed: str) -> tuple[float, ...]:
    """At one request a second."""
    return tuple(accumulate(-log(draw) for draw in even_draws(count, seed)))
