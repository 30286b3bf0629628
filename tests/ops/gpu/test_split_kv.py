import numpy as np
import pytest

from kvdash_kernels.gpu.graphs import graph_sizes
from kvdash_kernels.gpu.split_kv import plan_decode, plan_prefill
from kvdash_kernels.paging import Batch


def batch_of(counts, contexts):
    positions = np.concatenate([np.arange(end - count, end) for count, end in zip(counts, contexts, strict=True)])
    return Batch(positions, positions, np.cumsum([0, *counts]), None, None, None)


def plan_decodes(batch, spare_items):
    chunks = np.flatnonzero(np.diff(batch.starts) == 1)
    return plan_decode(batch, chunks, np.zeros_like(chunks), spare_items)


@pytest.mark.parametrize("seed", range(5))
def test_every_row_is_in_exactly_one_item_or_in_all_splits_of_one(seed):
    random = np.random.default_rng(seed)
    counts = random.choice([1, 1, 1, 2, 128, 129, 700], 40)
    batch = batch_of(counts, counts + random.integers(10 ** (seed + 1), size=40))
    decodes, firsts = plan_decodes(batch, spare_items=30)
    items = [*plan_prefill(batch, np.flatnonzero(counts > 1)), *decodes[firsts]]
    covered = sorted((row, chunk) for first, rows, chunk, *_ in items for row in range(first, first + rows))
    assert covered == list(enumerate(np.arange(40).repeat(counts)))
    assert len(decodes) == sum(counts == 1) + 30
    for first in firsts:
        row, _, chunk, _, _, _, splits = decodes[first]
        whole = row, 1, chunk, 0, batch.positions[row] + 1
        assert decodes[first : first + splits].tolist() == [[*whole, split, splits] for split in range(splits)]


def test_one_long_context_among_short_ones_gets_nearly_all_spare_items():
    items, firsts = plan_decodes(batch_of([1] * 11, [100] * 10 + [100_000]), spare_items=100)
    assert items[firsts, -1].tolist() == [1] * 10 + [100]


def test_graphs_reach_the_largest_batch_up_to_a_limit():
    assert graph_sizes(1) == [1]
    assert graph_sizes(40) == [40, 32, 16, 8, 4, 2, 1]
    assert graph_sizes(4096)[:2] == [512, 480]
