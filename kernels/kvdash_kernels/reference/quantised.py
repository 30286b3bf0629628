"""A quantised matrix as the reference and the GPU hold it, and its weights in floating point.

Codes are bytes [..., rows, columns]. Integers are unsigned, so they and their zero points are too
large by half of their range. At 4 bits, row `r` holds output `r` in its low halves and output
`rows + r` in its high halves.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from kvdash_kernels.weights import QuantisedLinear, map_matrices


def lay_out(linear: QuantisedLinear, device: torch.device) -> QuantisedLinear:
    codes = linear.weight if linear.is_fp8 else linear.unsigned_codes()
    if linear.bits == 4:
        low, high = functional.pad(codes, (0, 0, 0, linear.outputs % 2)).chunk(2, -2)
        codes = low | high << 4
    bias = None if linear.bias is None else linear.bias.to(device)
    laid_out = replace(linear, weight=codes, bias=bias)
    return map_matrices(laid_out, lambda tensor: tensor.contiguous().to(device))


def dequantise(linear: QuantisedLinear, index: int | slice) -> Tensor:
    """float32 [outputs, columns] of one matrix of a stack."""
    codes = linear.weight[index]
    if linear.bits == 4:
        codes = torch.cat([codes & 15, codes >> 4])[: linear.outputs]
    groups = codes.float().unflatten(1, (-1, linear.group_size))
    if not linear.is_fp8:
        groups -= linear.midpoint
    if linear.zeros is not None:
        groups -= linear.zeros[index][..., None]
    return groups.mul_(linear.scales[index][..., None]).flatten(1)
