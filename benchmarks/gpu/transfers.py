"""Scattered blocks between the tiers, against one contiguous copy."""

import numpy as np
from torch import Tensor

from benchmarks.gpu.device import DEVICE, DTYPE, IS_TOY, median_s, show
from kvdash_inference.engine.transfers import host_bytes
from kvdash_kernels import load_backend
from kvdash_kernels.backend import Backend

# Blocks of 16 tokens: of Llama 3.1 8B, of the same on each of 8 ranks, and of Gemma 3 1B.
BLOCKS_KIB = [1] if IS_TOY else [2048, 256, 32]
MOVED_KIB = 4 if IS_TOY else 256 << 10


def compare(name: str, backend: Backend, source: Tensor, target: Tensor) -> None:
    random, count = np.random.default_rng(0), len(source) // 4
    pairs = list(zip(*(random.permutation(len(source))[:count].tolist() for _ in range(2)), strict=True))

    ours_s = median_s(lambda: backend.copy_blocks(source, target, pairs))
    contiguous_s = median_s(lambda: target[:count].copy_(source[:count], non_blocking=True))
    show(name, source[:count].nbytes / ours_s / 1e9, "GB/s")
    show("  against one contiguous copy", 100 * contiguous_s / ours_s, "%", at_least=90)


def main() -> None:
    backend = load_backend("gpu", DEVICE, DTYPE)
    pinned = host_bytes(4 * MOVED_KIB << 10, DEVICE)
    for kib in BLOCKS_KIB:
        host = pinned.view(-1, kib << 10)
        pool = backend.allocate_pool(*host.shape, block_size=16).blocks
        compare(f"Offload, blocks of {kib:,} KiB", backend, pool, host)
        compare(f"Restore, blocks of {kib:,} KiB", backend, host, pool)


if __name__ == "__main__":
    main()
