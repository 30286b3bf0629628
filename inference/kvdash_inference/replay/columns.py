"""Runs of unequal length that lie end to end in one array, as a trace's block ids do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]


def starts(lengths: Column) -> Column:
    """Where each run starts."""
    return np.cumsum(lengths) - lengths


def ranges(firsts: Column, lengths: Column) -> Column:
    """For each run, that many numbers from its first on."""
    numbers = np.repeat(firsts - starts(lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def places(lengths: Column) -> Column:
    """Each value's place in its own run."""
    return ranges(np.zeros_like(lengths), lengths)
