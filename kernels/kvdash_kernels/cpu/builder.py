"""The batch's buffers, and what every operation is built from: norms, products and rotations."""

import numpy as np
import torch
from torch import Tensor

from kvdash_kernels.cpu.graph import Count, KernelGraph, TaskGrid
from kvdash_kernels.cpu.kernels import cache, dense
from kvdash_kernels.cpu.kernels.dense import Epilogue, Matrix, NormParams, Shape, Stack
from kvdash_kernels.cpu.target import BF16_DOT, INTEGER_DOT, TILE_ROWS, WIDTH
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.weights import Feedforward, Linear, Norm, Rotary

NO_FLOATS = torch.empty(0)
NO_ROWS = torch.empty(0, dtype=torch.int64)
ONE_MATRIX = Stack(0, 0, NO_ROWS)
PLAIN = Epilogue()
BF16_HOLDS = (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)


def pairing(model_dtype: torch.dtype, stored: torch.dtype, *depths: int) -> int:
    """How many numbers a step of a product takes: two where the processor has a dot product."""
    has_dot = INTEGER_DOT if stored == torch.int8 else BF16_DOT and stored in BF16_HOLDS
    is_even = all(depth % 2 == 0 for depth in depths)
    return 2 if has_dot and is_even and model_dtype == torch.bfloat16 else 1


def operand_dtype(pair: int) -> torch.dtype:
    return torch.bfloat16 if pair == 2 else torch.float32


def or_nothing(tensor: Tensor | None) -> Tensor:
    return NO_FLOATS if tensor is None else tensor


def matrix(linear: Linear) -> Matrix:
    panels = linear.weight.view(len(linear.weight), -1)
    return Matrix(panels, or_nothing(linear.scales), or_nothing(linear.bias))


def shape(linear: Linear) -> Shape:
    return Shape(linear.inputs, linear.outputs, linear.weight.shape[-1])


def norm_params(norm: Norm | None, width: int, groups: int = 1) -> NormParams:
    if norm is None:
        return NormParams(NO_FLOATS, 0, 0.0, 1, width, NO_FLOATS)
    size = width // groups
    weight_step = size if len(norm.weight) > size else 0
    return NormParams(norm.weight, weight_step, float(norm.eps), groups, size, NO_FLOATS)


class GraphBuilder(KernelGraph):
    def __init__(self, threads: int, dtype: torch.dtype, hidden_size: int, pool: Pool, limits: Limits) -> None:
        super().__init__(threads)
        self.dtype, self.pool, self.limits = dtype, pool, limits
        self.hidden = self.dense("hidden", limits.tokens, hidden_size)
        self.update = self.dense("update", limits.tokens, hidden_size)
        indices = self.dense("batch", 5, max(limits.tokens, limits.logit_rows) + 1, torch.int64)
        self.tokens, self.logit_rows, *rows = indices
        self.rows = cache.BatchRows(*rows)
        self.state_blocks = 0
        self._arrays = list(indices.numpy())
        self._counts = self.counts.numpy()
        self._tables: dict[int | None, np.ndarray] = {}
        self._angles: dict[Rotary, Tensor] = {}

    def load(self, batch: Batch) -> None:
        chunks = len(batch.starts) - 1
        row_chunks = np.arange(chunks).repeat(batch.starts[1:] - batch.starts[:-1])
        given: tuple[np.ndarray, ...] = batch.tokens, batch.logit_rows, batch.positions, row_chunks, batch.starts
        for buffer, values in zip(self._arrays, given, strict=True):
            buffer[: len(values)] = values
        for group, buffer in self._tables.items():
            table = batch.state_tables if group is None else batch.tables[group]
            width = min(table.shape[1], buffer.shape[1])
            buffer[:chunks, :width] = table[:, :width]
        self._counts[: Count.EXPERT_ROWS] = len(batch.tokens), chunks, len(batch.logit_rows)

    def table(self, group: int | None) -> Tensor:
        """The block tables of an attention group, or of the recurrent state."""
        width = self.state_blocks if group is None else self.limits.table_blocks
        table = self.dense(f"table {group}", self.limits.chunks, width, torch.int32)
        self._tables[group] = table.numpy()
        return table

    def operand(self, name: str, linear: Linear, rows: int | None = None, copies: int = 1) -> Tensor:
        """A buffer for what `linear` is to multiply."""
        dtype = operand_dtype(shape(linear).pair)
        return self.buffer(name, rows or self.limits.tokens, copies * linear.inputs, dtype)

    def normalise(
        self,
        out: Tensor,
        x: Tensor,
        norm: NormParams,
        rows: Tensor = NO_ROWS,
        count: Count = Count.TOKENS,
        epilogue: Epilogue = PLAIN,
    ) -> Tensor:
        self.add(dense.normalise, TaskGrid(count), out, x, rows, norm, epilogue)
        return out

    def keep_logit_rows(self) -> None:
        """Go on with only the rows whose logits are wanted."""
        no_norm = norm_params(None, self.hidden.shape[1])
        self.normalise(self.update, self.hidden, no_norm, self.logit_rows, Count.LOGIT_ROWS)
        self.hidden, self.update, self.token_count = self.update, self.hidden, Count.LOGIT_ROWS

    def normed(self, x: Tensor, norm: Norm | None, linear: Linear) -> Tensor:
        """`norm(x)`, ready for `linear`."""
        return self.normalise(self.operand("normed", linear), x, norm_params(norm, linear.inputs))

    def project(
        self,
        out: Tensor,
        left: Tensor,
        linear: Linear,
        epilogue: Epilogue = PLAIN,
        gate: Linear | None = None,
        stack: Stack = ONE_MATRIX,
    ) -> Tensor:
        """`left` is used up: for int8 weights it is rounded in place."""
        up, units = matrix(linear), NO_FLOATS
        grid = TaskGrid(Count.TOKENS, dense.PRODUCT_ROWS, len(up.weight))
        if stack.segments.numel():
            grid = TaskGrid(Count.EXPERT_SEGMENTS, 1, -(-linear.outputs // WIDTH))
        if linear.weight.dtype == torch.int8 and shape(linear).pair == 2:
            units, rounded = self.dense("units", 1, len(left)), left.view(torch.int16)
            rows = Count.EXPERT_ROWS if stack.segments.numel() else Count.TOKENS
            self.add(dense.round_rows, TaskGrid(rows), rounded, units, left, left.shape[1])
            left = rounded
        gating = matrix(gate) if gate else up._replace(weight=up.weight[:0])
        scratch = self.scratch("tiles", (TILE_ROWS + dense.PRODUCT_ROWS) * WIDTH)
        self.add(dense.project, grid, out, left, units, up, gating, shape(linear), stack, epilogue, scratch)
        return out

    def projected(self, name: str, x: Tensor, norm: Norm | None, linear: Linear) -> Tensor:
        """`linear(norm(x))`, in the float32 buffer of this name."""
        out = self.buffer(name, self.limits.tokens, linear.outputs)
        return self.project(out, self.normed(x, norm, linear), linear)

    def feed_forward(
        self, out: Tensor, x: Tensor, weights: Feedforward, epilogue: Epilogue = PLAIN, stack: Stack = ONE_MATRIX
    ) -> Tensor:
        inner = self.operand("inner", weights.down, len(x))
        activation = Epilogue(dense.ACTIVATIONS[weights.activation])
        self.project(inner, x, weights.up, activation, weights.gate, stack)
        return self.project(out, inner, weights.down, epilogue, stack=stack)

    def rotate(self, x: Tensor, rotary: Rotary, heads: int, head_step: int) -> None:
        half = len(rotary.frequencies)
        if (angles := self._angles.get(rotary)) is None:
            angles = self.buffer(f"angles {len(self._angles)}", self.limits.tokens, 2 * half)
            self._angles[rotary] = angles
            rope = rotary.frequencies, half, float(rotary.scale)
            self.add(cache.find_angles, TaskGrid(), angles, self.rows.positions, *rope)
        self.add(cache.rotate, TaskGrid(), x, angles, heads, head_step, half, rotary.interleaved)
