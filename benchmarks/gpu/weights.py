"""Products with quantised matrices: few tokens against the card's bandwidth, and many against cuBLAS."""

from collections.abc import Sequence

import torch

from benchmarks.gpu.attention import bandwidth_bytes_s
from benchmarks.gpu.device import DEVICE, DTYPE, IS_TOY, median_s, show
from kvdash_inference.capacity.shape import Quantization
from kvdash_inference.models.quantised import random_matrix
from kvdash_kernels import load_backend
from kvdash_kernels.gpu.graphs import Capturer
from kvdash_kernels.gpu.kernels.matmul import project
from kvdash_kernels.weights import Linear, map_matrices, matrix_tensors

# The matrices of a layer of Llama 3.1 8B. Eight layers of them are far more than a card's L2 cache.
SHAPES = [(32, 128)] if IS_TOY else [(6144, 4096), (4096, 4096), (14336, 4096), (14336, 4096), (4096, 14336)]
LAYERS = 1 if IS_TOY else 8
DECODE_TOKENS, OTHER_TOKENS = ((1,), (32,)) if IS_TOY else ((1, 16), (64, 256, 2048))
SCHEMES = {
    "4 bits in groups of 128": Quantization("awq", 4, group_columns=128),
    "4 bits in groups of 32": Quantization("gptq", 4, group_columns=32),
    "4 bits with act-order": Quantization("gptq", 4, group_columns=128, has_act_order=True),
    "int8 by channel": Quantization("compressed-tensors", 8),
    "FP8 by channel": Quantization("fbgemm_fp8", 8),
    "FP8 by block": Quantization("fp8", 8, 128, 128),
}
BANDWIDTH_PERCENT, CUBLAS_PERCENT = 75, 70


def products_s(layer: Sequence[Linear], tokens: int) -> float:
    """For all layers, replayed as a CUDA graph."""
    matrices = [map_matrices(each, torch.clone) for _ in range(LAYERS) for each in layer]
    inputs = {each.inputs: torch.randn(tokens, each.inputs, dtype=DTYPE, device=DEVICE) for each in layer}

    def run() -> None:
        for matrix in matrices:
            project(inputs[matrix.inputs], matrix)

    return median_s(run if IS_TOY else Capturer()(run))


def main() -> None:
    backend, bandwidth = load_backend("gpu", DEVICE, DTYPE), bandwidth_bytes_s()
    plain = [backend.pack(torch.randn(shape, dtype=DTYPE, device=DEVICE)) for shape in SHAPES]
    cublas_s = {tokens: products_s(plain, tokens) for tokens in (*DECODE_TOKENS, *OTHER_TOKENS)}
    weights = LAYERS * sum(each.weight.numel() for each in plain)
    for name, scheme in SCHEMES.items():
        stored = (random_matrix("q_proj", shape, scheme, 1) for shape in SHAPES)
        layer = [backend.repack(each.in_equal_groups(DTYPE, None)) for each in stored]
        size_bytes = LAYERS * sum(tensor.nbytes for each in layer for tensor in matrix_tensors(each).values())
        show(name, 8 * size_bytes / weights, "bits a weight")
        for tokens in DECODE_TOKENS:
            time_s = products_s(layer, tokens)
            share = 100 * size_bytes / time_s / bandwidth
            show(f"  {tokens} tokens, share of the bandwidth", share, "%", at_least=BANDWIDTH_PERCENT)
            show(f"  {tokens} tokens, against cuBLAS at 16 bits", cublas_s[tokens] / time_s, "times")
        for tokens in OTHER_TOKENS:
            time_s = products_s(layer, tokens)
            show(f"  {tokens:,} tokens", 2 * tokens * weights / time_s / 1e12, "TFLOP/s")
            share = 100 * cublas_s[tokens] / time_s
            show(f"  {tokens:,} tokens, share of cuBLAS's speed", share, "%", at_least=CUBLAS_PERCENT)


if __name__ == "__main__":
    main()
