"""Decode steps as CUDA graphs, one for each of a few batch sizes."""

from collections.abc import Callable

import torch

# Above this a step is long enough to hide the cost of launching its kernels one by one.
_LARGEST_GRAPH_ROWS = 512

Run = Callable[[], object]


def graph_sizes(most_chunks: int) -> list[int]:
    """Largest first, so that the smaller graphs fit in the memory that it took."""
    largest = min(most_chunks, _LARGEST_GRAPH_ROWS)
    sizes = (1, 2, 4, 8, *range(16, 128, 16), *range(128, largest, 32))
    return [largest, *(size for size in reversed(sizes) if size < largest)]


class Capturer:
    """Its graphs share a memory pool. No result stays there, so they replay in any order."""

    def __init__(self) -> None:
        self._memory = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def __call__(self, run: Run) -> Run:
        # cuBLAS and NCCL set themselves up on a stream's first use, which a capture does not allow.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            run()
        graph = torch.cuda.CUDAGraph()
        # By default a CUDA call of another thread, such as NCCL's watchdog, spoils the capture.
        with torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):
            run()
        return graph.replay
