"""Gathers what a step's requests ask of the sampler into a few arrays."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvdash_inference.engine.penalties import ENTRY_NUMBERS
from kvdash_inference.engine.sampling import Sampler
from kvdash_kernels.sampling import SEED_MODULUS, Draws, Masks, Penalties, Reports, SamplingBatch

# The constants of Steele, Lea and Flood's SplitMix64, which gives any number of a stream directly.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_MIXING_ROUNDS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))


def sampling_batch(
    samplers: Sequence[Sampler], positions: NDArray[np.int64], drafts: Sequence[Sequence[int]] = ()
) -> SamplingBatch:
    """Each request has a row of logits, and then one for each of its `drafts`, if any are given.

    `positions` are the rows' places in their requests.
    """
    if all(sampler.is_plain for sampler in samplers):
        return SamplingBatch()
    by_row = samplers
    if drafts:
        by_row = [sampler for sampler, own in zip(samplers, drafts, strict=True) for _ in range(1 + len(own))]
    return SamplingBatch(
        _penalties(samplers, drafts), _masks(samplers, drafts), _draws(by_row, positions), _reports(by_row)
    )


def _penalties(samplers: Sequence[Sampler], drafts: Sequence[Sequence[int]]) -> Penalties | None:
    if not any(sampler.has_penalties for sampler in samplers):
        return None
    tables: list[Any] = [each.penalties.entries if each.has_penalties else b"" for each in samplers]
    for index in reversed(range(len(drafts))):
        sampler, own = samplers[index], drafts[index]
        later = sampler.penalties.entries_after_each(own) if sampler.has_penalties else [b""] * len(own)
        tables[index + 1 : index + 1] = later
    starts = np.fromiter(accumulate(map(len, tables), initial=0), np.int64) // ENTRY_NUMBERS
    return Penalties(starts, _joined(tables, np.float32).reshape(-1, ENTRY_NUMBERS))


def _masks(samplers: Sequence[Sampler], drafts: Sequence[Sequence[int]]) -> Masks | None:
    rows: list[int] = []
    masks, first_row = [], 0
    for sampler, own in zip(samplers, drafts or [()] * len(samplers), strict=True):
        if sampler.mask and (allowed := sampler.mask.allowed(own)) is not None:
            rows += range(first_row, first_row + len(allowed))
            masks.append(allowed)
        first_row += 1 + len(own)
    return Masks(np.array(rows), np.concatenate(masks)) if masks else None


def _draws(by_row: Sequence[Sampler], positions: NDArray[np.int64]) -> Draws | None:
    """A row's seed depends on its request and its position alone: not on the batch or on drafts."""
    rows = [row for row, sampler in enumerate(by_row) if not sampler.is_greedy]
    if not rows:
        return None
    drawn, listed = [by_row[row] for row in rows], np.array(rows)
    params = _joined([sampler.draw_params for sampler in drawn], np.float32).reshape(len(rows), -1)
    states = np.array([sampler.stream for sampler in drawn], np.uint64)
    states += positions[listed].astype(np.uint64) * _INCREMENT
    for shift, multiplier in _MIXING_ROUNDS:
        states = (states ^ (states >> shift)) * multiplier
    return Draws(listed, params, (states >> 1).astype(np.int64) % (SEED_MODULUS - 1) + 1)


def _reports(by_row: Sequence[Sampler]) -> Reports | None:
    asked = {row: count for row, sampler in enumerate(by_row) if (count := sampler.params.logprobs) is not None}
    return Reports(np.array(list(asked)), list(asked.values())) if asked else None


def _joined(buffers: list[Any], dtype: type) -> NDArray[Any]:
    """Several times faster than `np.concatenate` on many short arrays."""
    return np.frombuffer(bytearray().join(buffers), dtype)
