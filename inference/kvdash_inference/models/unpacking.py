"""Each quantisation library's tensors for a module, as a `StoredMatrix`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kvdash_inference.capacity.modules import module_kind
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.capacity.shape import Quantization
from kvdash_inference.engines.kvdash.weight_formats import GPTQ_V2, has_zero_points, held_columns
from kvdash_inference.errors import InputError
from kvdash_inference.models.checkpoint import FLOATS, SafetensorsCheckpoint, mismatch
from kvdash_inference.models.quantised import StoredMatrix

_WORDS, _SIGNED = (torch.int32,), (torch.int8,)
_SCALES = (*FLOATS, torch.float8_e8m0fnu)
# The place in its word of each of eight neighbouring outputs.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]


@dataclass(frozen=True)
class QuantisedModule:
    """A module of [outputs, inputs], or a `stack` of them, for one of `tp` ranks."""

    checkpoint: SafetensorsCheckpoint
    path: str
    scheme: Quantization
    tp: int
    stack: tuple[int, ...]
    outputs: int
    inputs: int

    def read(self) -> StoredMatrix:
        if self._has("qweight"):
            return self._awq() if self.scheme.method == "awq" else self._gptq()
        return self._compressed()

    def _awq(self) -> StoredMatrix:
        def by_output(name: str, rows: int) -> Tensor:
            words = self._read(name, _WORDS, (rows, self._words(self.outputs))).mT.contiguous()
            eights = torch.stack([(words >> 4 * place).to(torch.int8) for place in _AWQ_PLACES], -2)
            return eights.bitwise_and_(15).sub_(8).flatten(-3, -2)[..., : self.outputs, :]

        scales = self._read("scales", FLOATS, (self._groups, self.outputs)).mT
        return self._matrix(by_output("qweight", self.inputs), scales, by_output("qzeros", self._groups), None)

    def _gptq(self) -> StoredMatrix:
        bits = self.scheme.bits
        words = self._read("qweight", _WORDS, (self._words(self.inputs), self.outputs))
        codes = _unpack(words.mT, bits)[..., : self.inputs]
        scales = self._read("scales", FLOATS, (self._groups, self.outputs)).mT
        zero_words = self._read("qzeros", _WORDS, (self._groups, self._words(self.outputs)))
        zeros = _unpack(zero_words, bits)[..., : self.outputs].mT
        # Symmetric zero points are the middle of the range, whichever way they are written.
        is_symmetric = not has_zero_points(self.scheme) and not zeros.any()
        if GPTQ_V2.isdisjoint(self.scheme.variants) and not is_symmetric:
            # The first version subtracts one from each, a whole word at a time, so a zero borrows.
            ones = 0x11111111 if bits == 4 else 0x01010101
            zeros = _unpack(zero_words + ones, bits)[..., : self.outputs].mT
        return self._matrix(codes, scales, zeros, "g_idx")

    def _compressed(self) -> StoredMatrix:
        """compressed-tensors, whose names FP8 checkpoints share."""
        bits, half = self.scheme.bits, 1 << self.scheme.bits - 1
        if self._has("weight_packed"):
            words = self._read("weight_packed", _WORDS, (self.outputs, self._words(self.inputs)))
            codes = _unpack(words, bits)[..., : self.inputs]
        else:
            dtypes = (torch.int8, torch.float8_e4m3fn) if bits == 8 else _SIGNED
            codes = self._read("weight", dtypes, (self.outputs, self.inputs))
            if bits < 8 and not -half <= codes.min() <= codes.max() < half:
                raise self._mismatch("weight", f"has codes of more than {bits} bits")
        scales = self._by_group("weight_scale_inv" if self._has("weight_scale_inv") else "weight_scale", _SCALES)
        zeros = None
        if self._has("weight_zero_point") or has_zero_points(self.scheme):
            zeros = self._compressed_zeros()
        return self._matrix(codes.view(torch.int8), scales, zeros, "weight_g_idx", codes.is_floating_point())

    def _compressed_zeros(self) -> Tensor:
        name = "weight_zero_point"
        if self._has(name) and self.checkpoint.peek(f"{self.path}.{name}").dtype != torch.int32:
            return self._by_group(name, (torch.int8, torch.float8_e4m3fn)).view(torch.int8)
        words = self._read(name, _WORDS, (self._words(self.outputs), self._groups))
        return _unpack(words.mT, self.scheme.bits)[..., : self.outputs].mT

    def _by_group(self, name: str, dtypes: tuple[torch.dtype, ...]) -> Tensor:
        """[outputs, groups], from a number for each block, each output or the whole matrix."""
        if not self.scheme.group_columns:
            shapes = (), (1,), (1, 1), (self.outputs,), (self.outputs, 1)
            return self._read(name, dtypes, *shapes).reshape(*self.stack, -1, 1).expand(*self.stack, self.outputs, 1)
        rows = self.scheme.group_rows
        blocks = self._read(name, dtypes, (ceil_div(self.outputs, rows), self._groups))
        return blocks[..., torch.arange(self.outputs) // rows, :]

    def _matrix(
        self, codes: Tensor, scales: Tensor, zeros: Tensor | None, index_name: str | None, is_fp8: bool = False
    ) -> StoredMatrix:
        if zeros is not None and not has_zero_points(self.scheme):
            if zeros.any():
                module = self.checkpoint.stored_name(self.path)
                raise mismatch(f"The module {module} has zero points, but the config makes it symmetric.")
            zeros = None
        scales = scales if scales.dtype in FLOATS else scales.float()
        held = held_columns(self.scheme, module_kind(self.path), self.inputs, self.tp)
        return StoredMatrix(codes, scales, zeros, self._input_groups(index_name), self.scheme.bits, is_fp8, held)

    def _input_groups(self, name: str | None) -> Tensor:
        in_turn = torch.arange(self.inputs) // (self.scheme.group_columns or self.inputs)
        if name is None or not (self._has(name) or (self.scheme.has_act_order and self._groups > 1)):
            return in_turn
        groups = self.checkpoint.read_as(f"{self.path}.{name}", (torch.int32, torch.int64), (self.inputs,)).long()
        if not torch.equal(groups.sort().values, in_turn):
            raise self._mismatch(name, "does not give each group its share of the inputs")
        if not self.scheme.has_act_order and not torch.equal(groups, in_turn):
            raise self._mismatch(name, "reorders the inputs, but the config has no act-order")
        return groups

    @property
    def _groups(self) -> int:
        return ceil_div(self.inputs, self.scheme.group_columns or self.inputs)

    def _words(self, codes: int) -> int:
        return ceil_div(codes * self.scheme.bits, 32)

    def _has(self, name: str) -> bool:
        return self.checkpoint.has(f"{self.path}.{name}")

    def _read(self, name: str, dtypes: tuple[torch.dtype, ...], *shapes: tuple[int, ...]) -> Tensor:
        return self.checkpoint.read_as(f"{self.path}.{name}", dtypes, *((*self.stack, *shape) for shape in shapes))

    def _mismatch(self, name: str, fault: str) -> InputError:
        return mismatch(f"The tensor {self.checkpoint.stored_name(f'{self.path}.{name}')} {fault}.")


def _unpack(words: Tensor, bits: int) -> Tensor:
    """The unsigned codes in each row of int32, lowest bits first, less half of their range."""
    codes = words.clone(memory_format=torch.contiguous_format).view(torch.uint8)
    if bits == 4:
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
    return codes.sub_(1 << bits - 1).view(torch.int8)
