"""Paged decode attention over scattered blocks, against the memory bandwidth of the same card."""

import numpy as np
import torch

from benchmarks.gpu.device import DEVICE, DTYPE, IS_TOY, median_s, show
from kvdash_kernels import ops
from kvdash_kernels.gpu.batch import Uploader
from kvdash_kernels.gpu.graphs import Capturer
from kvdash_kernels.gpu.kernels.attention import attend
from kvdash_kernels.gpu.properties import GpuProperties
from kvdash_kernels.paging import Batch, Limits, Pool, Region

BLOCK_SIZE = 16
# Llama 3.1 8B, whose cache takes 32 GiB in the largest of these workloads.
LAYERS, HEADS, KV_HEADS, HEAD_DIM = (2, 2, 1, 16) if IS_TOY else (32, 32, 8, 128)
WORKLOADS = [(2, 144)] if IS_TOY else [(1, 131_072), (8, 32_768), (32, 8_192), (64, 4_096)]
COPY_BYTES = 1 << (16 if IS_TOY else 32)


def bandwidth_bytes_s() -> float:
    """Of a large copy within the device, counting what it reads and what it writes."""
    source = torch.randn(COPY_BYTES // 4, device=DEVICE)
    target = torch.empty_like(source)
    return 2 * 8 * COPY_BYTES / median_s(lambda: [target.copy_(source) for _ in range(8)])


def attention_bytes_s(requests: int, context: int, cache_dtype: torch.dtype) -> float:
    """The cache read by one step's attention in all layers, replayed as a CUDA graph."""
    page_bytes = BLOCK_SIZE * 2 * KV_HEADS * HEAD_DIM * cache_dtype.itemsize
    width = context // BLOCK_SIZE
    blocks = torch.empty(requests * width, LAYERS * page_bytes, dtype=torch.uint8, device=DEVICE)
    noise = torch.randn(width, page_bytes // cache_dtype.itemsize, device=DEVICE).to(cache_dtype)
    blocks.view(requests, width, LAYERS, page_bytes).copy_(noise.view(torch.uint8)[:, None])
    regions = [Region(0, layer * page_bytes, cache_dtype) for layer in range(LAYERS)]
    sizes = HEADS, KV_HEADS, HEAD_DIM, HEAD_DIM**-0.5
    layers = [ops.PagedAttention(None, None, None, region, *sizes) for region in regions]
    tables = np.random.default_rng(0).permutation(len(blocks)).astype(np.int32).reshape(1, requests, width)
    rows, no_state = np.arange(requests), np.zeros((requests, 0), np.int32)
    batch = Batch(rows, np.full(requests, context - 1), np.arange(requests + 1), tables, no_state, rows)
    limits = Limits(requests, requests, width, requests)
    step = Uploader(layers, GpuProperties.of(DEVICE), Pool(blocks, BLOCK_SIZE), limits).upload(batch)
    q = torch.randn(requests, HEADS, HEAD_DIM, dtype=DTYPE, device=DEVICE)

    def run() -> None:
        for layer in layers:
            attend(q, None, layer, step)

    return blocks.nbytes / median_s(run if IS_TOY else Capturer()(run))


def main() -> None:
    bandwidth = bandwidth_bytes_s()
    show("Memory bandwidth", bandwidth / 1e9, "GB/s")
    for name, dtype in (("16-bit", DTYPE), ("fp8", torch.float8_e4m3fn)):
        for requests, context in WORKLOADS:
            share = 100 * attention_bytes_s(requests, context, dtype) / bandwidth
            show(f"Decode attention, {requests} × {context:,} tokens, {name} cache", share, "% of it", at_least=85)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
