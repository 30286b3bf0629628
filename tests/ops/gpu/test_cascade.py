from collections import defaultdict

import numpy as np
import pytest

from kvdash_kernels import ops
from kvdash_kernels.gpu.cascade import CascadePlanner
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.paging import Batch, Region

H100 = GpuProperties((9, 0), 132, 227 << 10)
BLOCK = 16


def plan_for(tables, contexts, heads=32):
    layers = [ops.PagedAttention(None, None, None, Region(group, 0, None), heads, 8, 128, 1) for group in (0, 1)]
    rows = np.arange(len(contexts))
    batch = Batch(rows, np.array(contexts) - 1, np.arange(len(rows) + 1), tables, None, None)
    return CascadePlanner(layers, H100, BLOCK).plan(batch, rows, first_slot=7)


def own_tables(requests, blocks):
    return np.arange(2 * requests * blocks).reshape(2, requests, blocks)


@pytest.mark.parametrize("seed", range(20))
def test_each_request_gets_its_own_prefix_once_and_in_slots_of_its_own(seed):
    random = np.random.default_rng(seed)
    tables, contexts = own_tables(150, 200), random.integers(1000, 200 * BLOCK, 150)
    for request in range(1, 150):
        owner, blocks = random.integers(min(request, 1 + seed)), random.choice([20, 40, 60])
        tables[:, request, :blocks] = tables[:, owner, :blocks]
    plan, parts, slots = plan_for(tables, contexts), defaultdict(set), defaultdict(list)
    for first, count, chunk, start, stop, split, splits in plan.items.tolist():
        for row, slot in plan.members[first : first + count].tolist():
            blocks = slice(start // BLOCK, stop // BLOCK)
            assert np.array_equal(tables[:, row, blocks], tables[:, chunk, blocks])
            parts[row].add((start, stop, splits))
            slots[row].append(slot + split)
    assert parts
    for row in range(150):
        starts, stops, splits = zip((0, 0, 0), *sorted(parts[row]), strict=True)
        assert (*starts[1:], plan.shared_tokens[row]) == stops and stops[-1] < contexts[row]
        assert sorted(slots[row]) == list(range(*plan.first_slots[row : row + 2])) and len(slots[row]) == sum(splits)
    assert plan.first_slots[0] == 7 and plan.first_slots[-1] <= 7 + len(plan.members)


def test_32_requests_read_a_shared_prefix_once_and_256_once_for_each_tile():
    for requests, reads in ((32, 1), (256, 8)):
        tables = own_tables(requests, 520)
        tables[:, :, :512] = tables[:, :1, :512]
        _, count, _, start, stop, _, splits = plan_for(tables, [8300] * requests).items.T
        assert ((stop - start)[count > 0] / splits[count > 0]).sum() == pytest.approx(reads * 8192)


@pytest.mark.parametrize("requests", [8, 64, 128, 256])
def test_the_programs_for_a_long_prefix_nearly_fill_two_rounds_of_the_card(requests):
    tables = own_tables(requests, 1030)
    tables[:, :, :1024] = tables[:, :1, :1024]
    programs = 8 * np.count_nonzero(plan_for(tables, [16_400] * requests).items[:, 1])
    assert 1.9 * H100.processors < programs <= 2 * H100.processors


@pytest.mark.parametrize(("groups", "blocks", "requests"), [([0], 40, 8), ([0, 1], 15, 8), ([0, 1], 40, 3)])
def test_a_prefix_of_only_one_table_or_few_tokens_or_few_requests_is_not_shared(groups, blocks, requests):
    tables = own_tables(8, 50)
    tables[groups, :requests, :blocks] = tables[groups, :1, :blocks]
    plan = plan_for(tables, [790] * 8)
    assert len(plan.items) > 0 and not plan.items.any() and not plan.shared_tokens.any()
