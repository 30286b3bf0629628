"""Plans cascade attention: one work item reads a shared prefix for a tile of its requests.

Such an item's rows are those of a list of members. Each member's result goes to a slot, and is
merged with the results for the rest of its context.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kvdash_kernels import ops
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.gpu.split_kv import Integers, as_items, count_splits, enumerate_counts
from kvdash_kernels.paging import Batch
from kvdash_kernels.prefixes import MIN_SHARERS, SharedPrefix, full_attention, shared_prefixes

_TILE_HEADS = 128
_MOST_TILE_ROWS = 32
# A processor holds one such program at a time, so one more than whole rounds of them costs a round.
_PROGRAMS_A_PROCESSOR = 2
_LEAST_ITEMS_A_TILE = 3


class CascadePlan(NamedTuple):
    """The sizes of its arrays depend only on the number of decodes, as a CUDA graph needs."""

    items: Integers
    members: Integers
    """A row, and its slot for the first split of one prefix."""
    first_slots: Integers
    """For each decode, and then the end of the last one's."""
    shared_tokens: Integers
    """For each decode."""


class CascadePlanner:
    def __init__(self, model: Sequence[ops.Op], card: GpuProperties, block_size: int) -> None:
        layers = full_attention(model)
        self._groups = sorted({op.cache.group for op in layers})
        self._block_size = block_size
        fitting_rows = min((_TILE_HEADS * op.kv_heads // op.heads for op in layers), default=0)
        self.item_rows = min(fitting_rows, _MOST_TILE_ROWS)
        kv_heads = min((op.kv_heads for op in layers), default=1)
        self._wanted_items = _PROGRAMS_A_PROCESSOR * card.processors // kv_heads

    def count_items(self, decodes: int) -> int:
        """Zero where too few requests decode, or fit a tile, to gain."""
        if min(decodes, self.item_rows) < MIN_SHARERS:
            return 0
        return max(self._wanted_items, _LEAST_ITEMS_A_TILE * self._count_tiles(decodes))

    def plan(self, batch: Batch, decodes: Integers, first_slot: int) -> CascadePlan:
        most_items = self.count_items(len(decodes))
        plan = CascadePlan(
            as_items(most_items, decodes[:0]),
            np.zeros((most_items * self.item_rows, 2), np.int32),
            np.full(len(decodes) + 1, first_slot, np.int32),
            np.zeros(len(decodes), np.int32),
        )
        prefixes = shared_prefixes(batch, self._groups, self._block_size) if most_items else []
        while sum(self._count_tiles(len(each.chunks)) for each in prefixes) >= most_items > 0:
            prefixes.pop()
        if prefixes:
            self._fill(plan, prefixes, batch, decodes)
        return plan

    def _fill(self, plan: CascadePlan, prefixes: list[SharedPrefix], batch: Batch, decodes: Integers) -> None:
        sharers, chunks, starts, stops = np.array(
            [(len(each.chunks), each.chunks[0], each.start, each.stop) for each in prefixes]
        ).T
        tile_prefix, tile_index = enumerate_counts(-(-sharers // self.item_rows))
        tile_splits = count_splits((stops - starts)[tile_prefix], len(plan.items) - len(tile_prefix))
        tile, split = enumerate_counts(tile_splits)
        prefix, skipped = tile_prefix[tile], tile_index[tile] * self.item_rows
        plan.items[: len(tile)] = as_items(
            len(tile),
            (sharers.cumsum() - sharers)[prefix] + skipped,
            np.minimum(sharers[prefix] - skipped, self.item_rows),
            *(chunks[prefix], starts[prefix], stops[prefix], split, tile_splits[tile]),
        )

        places = [decodes.searchsorted(each.chunks) for each in prefixes]
        slot_counts, earlier_slots = np.zeros(len(decodes), np.int32), []
        for own, stop, splits in zip(places, stops, tile_splits[tile_index == 0], strict=True):
            earlier_slots.append(slot_counts[own])
            slot_counts[own] += splits
            plan.shared_tokens[own] = stop
        plan.first_slots[1:] += slot_counts.cumsum()
        members = np.concatenate(places)
        plan.members[: len(members), 0] = batch.starts[decodes[members]]
        plan.members[: len(members), 1] = plan.first_slots[members] + np.concatenate(earlier_slots)

    def _count_tiles(self, rows: int) -> int:
        return -(-rows // self.item_rows)
