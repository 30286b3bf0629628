import numpy as np
import pytest

from kvdash_kernels.gpu.graphs import graph_sizes
from kvdash_kernels.gpu.pieces import cut_decodes, cut_prompts
from kvdash_kernels.paging import Batch


def batch_of(counts, contexts):
    positions = np.concatenate([np.arange(end - count, end) for count, end in zip(counts, contexts, strict=True)])
    return Batch(positions, positions, np.cumsum([0, *counts]), None, None, None)


@pytest.mark.parametrize("seed", range(5))
def test_every_row_is_in_exactly_one_piece_or_in_all_parts_of_one(seed):
    random = np.random.default_rng(seed)
    counts = random.choice([1, 1, 1, 2, 128, 129, 700], 40)
    batch = batch_of(counts, counts + random.integers(10 ** (seed + 1), size=40))
    decodes, firsts = cut_decodes(batch, spare_pieces=30)
    pieces = [*cut_prompts(batch), *decodes[firsts]]
    covered = sorted((row, chunk) for first, rows, chunk, *_ in pieces for row in range(first, first + rows))
    assert covered == list(enumerate(np.arange(40).repeat(counts)))
    assert len(decodes) == sum(counts == 1) + 30
    for first in firsts:
        row, _, chunk, _, parts = decodes[first]
        assert decodes[first : first + parts].tolist() == [[row, 1, chunk, part, parts] for part in range(parts)]


def test_one_long_context_among_short_ones_gets_nearly_all_spare_pieces():
    pieces, firsts = cut_decodes(batch_of([1] * 11, [100] * 10 + [100_000]), spare_pieces=100)
    assert pieces[firsts, -1].tolist() == [1] * 10 + [100]


def test_graphs_reach_the_largest_batch_up_to_a_limit():
    assert graph_sizes(1) == [1]
    assert graph_sizes(40) == [40, 32, 16, 8, 4, 2, 1]
    assert graph_sizes(4096)[:2] == [512, 480]
