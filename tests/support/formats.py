"""Random quantised matrices for the kernels' tests, each with the weights that it stands for."""

from dataclasses import dataclass

import torch

from kvdash_kernels.weights import QuantisedLinear


@dataclass(frozen=True)
class Format:
    bits: int = 4
    group_size: int = 32
    """0 for one group."""
    is_fp8: bool = False
    has_zeros: bool = False
    has_order: bool = False


FORMATS = {
    "int4": Format(group_size=16),
    "int4 with zero points and an order": Format(has_zeros=True, has_order=True),
    "int4 by channel": Format(group_size=0, has_zeros=True),
    "int8 with zero points": Format(8, has_zeros=True),
    "fp8 by block": Format(8, is_fp8=True),
    "fp8 by channel": Format(8, 0, is_fp8=True),
}


def random_matrix(form, shape, generator, scale_dtype=torch.float32, bias=None):
    """Inputs that do not fill whole groups get an order too, in which spare columns read any input again."""
    *stack, outputs, inputs = shape
    size = form.group_size or inputs + -inputs % 16
    columns, half = inputs + -inputs % size, 1 << form.bits - 1

    def integers(width, bound):
        return torch.randint(-bound, bound, (*stack, outputs, width), generator=generator, dtype=torch.int8)

    codes = integers(columns, half)
    if form.is_fp8:
        codes = codes.masked_fill(codes & 0x7F == 0x7F, 1).view(torch.float8_e4m3fn)
    zeros = integers(columns // size, half) if form.has_zeros else None
    sizes = 0.5 + torch.rand(*stack, outputs, columns // size, generator=generator)
    scales = (sizes * inputs**-0.5 / half).to(scale_dtype)
    order = None
    if form.has_order or columns > inputs:
        order = (torch.rand(*stack, columns, generator=generator).argsort(-1) % inputs).int()
    return QuantisedLinear(codes, scales, bias, inputs, outputs, zeros, order, form.bits, size, columns)


def weights_of(linear):
    centred = linear.weight.float()
    if linear.zeros is not None:
        centred -= linear.zeros.repeat_interleave(linear.group_size, -1)
    weights = centred * linear.scales.repeat_interleave(linear.group_size, -1)
    if linear.order is None:
        return weights
    inputs = linear.order.long().unsqueeze(-2).expand_as(weights)
    return weights.new_zeros(*weights.shape[:-1], linear.inputs).scatter_add_(-1, inputs, weights)
