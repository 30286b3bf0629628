"""A quantised matrix between its checkpoint and its back end, where it can be cut and joined."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kvdash_inference.capacity.modules import module_kind
from kvdash_inference.capacity.shape import Quantization
from kvdash_inference.engines.kvdash.weight_formats import Columns, has_zero_points, held_columns
from kvdash_kernels.weights import QuantisedLinear


@dataclass(frozen=True)
class StoredMatrix:
    """Weight [o, i] is `scales[o, g] * (codes[o, i] - zeros[o, g])`, where `g` is `groups[i]`.

    Codes are int8, or with `is_fp8` the bits of E4M3 numbers. `held` is what the plan expects of this
    rank's share.
    """

    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    groups: Tensor
    bits: int
    is_fp8: bool
    held: Columns

    def pick(self, outputs: Callable[[Tensor], Tensor]) -> "StoredMatrix":
        zeros = None if self.zeros is None else outputs(self.zeros)
        return replace(self, codes=outputs(self.codes), scales=outputs(self.scales), zeros=zeros)

    def take_inputs(self, inputs: slice | Tensor) -> "StoredMatrix":
        return replace(self, codes=self.codes[:, inputs], groups=self.groups[inputs])

    @classmethod
    def join(cls, parts: Sequence["StoredMatrix"]) -> "StoredMatrix":
        """The parts must have the same groups."""
        codes, scales = torch.cat([part.codes for part in parts]), torch.cat([part.scales for part in parts])
        zeros = [part.zeros for part in parts if part.zeros is not None]
        return replace(parts[0], codes=codes, scales=scales, zeros=torch.cat(zeros) if zeros else None)

    def dequantise(self) -> Tensor:
        weights = self._typed(self.codes).float()
        if self.zeros is not None:
            weights -= self.zeros[..., self.groups]
        return weights.mul_(self.scales[..., self.groups])

    def in_equal_groups(self, dtype: torch.dtype, bias: Tensor | None) -> QuantisedLinear:
        """A copy as `Backend.repack` takes it. Scales are float32 if a row has one, else as wide as `dtype`."""
        count, size, has_order = self.held
        if has_order:
            order, groups, is_padding = _padded_order(self.groups, count, size)
            codes = self.codes.gather(1, order.expand(len(self.codes), -1))
            codes[:, is_padding] = 0 if self.zeros is None else self.zeros[:, groups[is_padding]]
        else:
            order, groups, codes = None, self.groups, self.codes.clone(memory_format=torch.contiguous_format)
        scales = self.scales[:, groups[::size]]
        if count == size or dtype == torch.float32:
            scales = scales.float()
        elif scales.dtype != torch.float16:
            scales = scales.bfloat16()
        return QuantisedLinear(
            self._typed(codes),
            scales,
            bias,
            inputs=len(self.groups),
            outputs=len(codes),
            zeros=None if self.zeros is None else self.zeros[:, groups[::size]],
            order=None if order is None else order.int(),
            bits=self.bits,
            group_size=size,
            columns=count,
        )

    def _typed(self, codes: Tensor) -> Tensor:
        return codes.view(torch.float8_e4m3fn) if self.is_fp8 else codes


def random_matrix(path: str, shape: tuple[int, ...], scheme: Quantization, tp: int) -> StoredMatrix:
    """As large as a real one, the same in every process, and scaled to keep activations finite."""
    generator = torch.Generator().manual_seed(zlib.crc32(path.encode()))
    inputs, half = shape[-1], 1 << scheme.bits - 1
    # Drawing every code would take minutes, so each row is the one above it, moved along by one.
    noise = torch.randint(1 - half, half, (math.prod(shape[:-1]) + inputs - 1,), generator=generator, dtype=torch.int8)
    if is_fp8 := scheme.method in ("fp8", "fbgemm_fp8", "modelopt"):
        noise = noise.to(torch.float8_e4m3fn).view(torch.int8)
    codes = noise.unfold(0, inputs, 1).unflatten(0, shape[:-1])
    groups = torch.arange(inputs) // (scheme.group_columns or inputs)
    scales = torch.full((*shape[:-1], int(groups[-1]) + 1), inputs**-0.5 / half, dtype=torch.bfloat16)
    zeros = torch.zeros_like(scales, dtype=torch.int8) if has_zero_points(scheme) else None
    held = held_columns(scheme, module_kind(path), inputs, tp)
    return StoredMatrix(codes, scales, zeros, groups, scheme.bits, is_fp8, held)


def _padded_order(groups: Tensor, columns: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each column's input and group, and whether it only pads its group to a multiple of `size`."""
    counts = groups.bincount()
    spare = -counts % size
    spare[-1] += columns - len(groups) - spare.sum()
    column_groups, sources = torch.cat([groups, torch.repeat_interleave(spare)]).sort(stable=True)
    is_padding = sources >= len(groups)
    return sources.masked_fill(is_padding, 0), column_groups, is_padding
