"""Orders a step's rows so that the requests which share a prefix attend in one task."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kvdash_kernels import ops
from kvdash_kernels.paging import Batch
from kvdash_kernels.prefixes import full_attention, shared_prefixes

_TASKS_A_THREAD = 2


class Bundler:
    """A bundle is the rows of one chunk, or decodes that share a prefix."""

    def __init__(self, model: Sequence[ops.Op], block_size: int, threads: int, most_tokens: int) -> None:
        layers = full_attention(model)
        self._groups = sorted({op.cache.group for op in layers})
        self._block_size = block_size
        self._least_bundles = -(-_TASKS_A_THREAD * threads // min((op.kv_heads for op in layers), default=1))
        self._all_rows = np.arange(most_tokens)

    def bundle(self, batch: Batch, row_chunks: NDArray[np.int64]) -> tuple[np.ndarray, ...]:
        """The fields of `attention.Bundles`."""
        prefixes = shared_prefixes(batch, self._groups, self._block_size)
        if not prefixes:
            return self._all_rows[: len(row_chunks)], row_chunks, batch.starts
        longest_prefix = np.full(len(batch.starts) - 1, len(prefixes))
        for index, prefix in enumerate(prefixes):
            longest_prefix[prefix.chunks] = index
        rows = longest_prefix[row_chunks].argsort(kind="stable")
        sharers = np.count_nonzero(longest_prefix < len(prefixes))
        # The sharers come first, cut into enough bundles to keep every thread busy.
        labels = self._least_bundles + row_chunks[rows]
        labels[:sharers] = np.arange(sharers) * self._least_bundles // sharers
        _, firsts, owners = np.unique(labels, return_index=True, return_inverse=True)
        return rows, owners, np.append(firsts, len(rows))
