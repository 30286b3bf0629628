"""The batch's buffers, and what every operation is built from: norms, products and rotations."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from kvdash_kernels.cpu.bundles import Bundler
from kvdash_kernels.cpu.graph import Count, KernelGraph, TaskGrid
from kvdash_kernels.cpu.grouped_tile import Groups
from kvdash_kernels.cpu.kernels import cache, dense
from kvdash_kernels.cpu.kernels.attention import Bundles
from kvdash_kernels.cpu.kernels.dense import Epilogue, Matrix, NormParams, Shape, Stack
from kvdash_kernels.cpu.kernels.quantised import GroupedProduct, fill_left
from kvdash_kernels.cpu.target import BF16_DOT, INTEGER_DOT, TILE_ROWS, WIDTH
from kvdash_kernels.ops import Op, state_blocks
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.weights import Concatenated, Feedforward, Linear, Norm, QuantisedLinear, Rotary

NO_FLOATS = torch.empty(0)
NO_ROWS = torch.empty(0, dtype=torch.int64)
NO_ORDER = torch.empty(0, dtype=torch.int32)
ZERO_ROWS = torch.zeros(WIDTH, dtype=torch.int8)  # a vector has no row stride, so this is every row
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
    scales = None if isinstance(linear, QuantisedLinear) else linear.scales
    return Matrix(panels, or_nothing(scales), or_nothing(linear.bias))


def shape(linear: Linear) -> Shape:
    _, steps, _, pair = linear.weight.shape
    return Shape(steps * pair, linear.outputs, pair)


def norm_params(norm: Norm | None, width: int, groups: int = 1) -> NormParams:
    if norm is None:
        return NormParams(NO_FLOATS, 0, 0.0, 1, width, NO_FLOATS)
    size = width // groups
    weight_step = size if len(norm.weight) > size else 0
    return NormParams(norm.weight, weight_step, float(norm.eps), groups, size, NO_FLOATS)


class GraphBuilder(KernelGraph):
    def __init__(
        self, threads: int, dtype: torch.dtype, hidden_size: int, pool: Pool, limits: Limits, model: Sequence[Op]
    ) -> None:
        super().__init__(threads)
        self.dtype, self.pool, self.limits = dtype, pool, limits
        self.hidden = self.dense("hidden", limits.tokens, hidden_size)
        self.update = self.dense("update", limits.tokens, hidden_size)
        indices = self.dense("batch", 8, max(limits.tokens, limits.logit_rows) + 1, torch.int64)
        self.tokens, self.logit_rows, *rows = indices
        self.rows, self.bundles = cache.BatchRows(*rows[:3]), Bundles(*rows[3:])
        self._bundler = Bundler(model, pool.block_size, threads, limits.tokens)
        self._state_blocks = state_blocks(model, pool)
        self._arrays = list(indices.numpy())
        self._counts = self.counts.numpy()
        self._tables: dict[int | None, np.ndarray] = {}
        self._angles: dict[Rotary, Tensor] = {}

    def load(self, batch: Batch) -> None:
        chunks = len(batch.starts) - 1
        row_chunks = np.arange(chunks)
        if len(batch.tokens) > chunks:
            row_chunks = row_chunks.repeat(batch.starts[1:] - batch.starts[:-1])
        given: tuple[np.ndarray, ...] = batch.tokens, batch.logit_rows, batch.positions, row_chunks, batch.starts
        given += self._bundler.bundle(batch, row_chunks)
        for buffer, values in zip(self._arrays, given, strict=True):
            buffer[: len(values)] = values
        batch.fill_pending(self.tokens)
        for group, buffer in self._tables.items():
            table = batch.state_tables if group is None else batch.tables[group]
            width = min(table.shape[1], buffer.shape[1])
            buffer[:chunks, :width] = table[:, :width]
        self._counts[: Count.EXPERT_ROWS] = len(batch.tokens), chunks, len(batch.logit_rows)

    def table(self, group: int | None) -> Tensor:
        """The block tables of an attention group, or of the recurrent state."""
        width = self._state_blocks if group is None else self.limits.table_blocks
        table = self.dense(f"table {group}", self.limits.chunks, width, torch.int32)
        self._tables[group] = table.numpy()
        return table

    def operand(self, name: str, linear: Linear, rows: int | None = None, copies: int = 1) -> Tensor:
        """A buffer for what `linear` is to multiply."""
        dtype = torch.float32 if isinstance(linear, QuantisedLinear) else operand_dtype(shape(linear).pair)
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
        up, units, grouped = matrix(linear), NO_FLOATS, None
        grid = TaskGrid(Count.TOKENS, dense.PRODUCT_ROWS, len(up.weight))
        if stack.segments.numel():
            grid = TaskGrid(Count.EXPERT_SEGMENTS, 1, -(-linear.outputs // WIDTH))
        if isinstance(linear, QuantisedLinear):
            grouped = self._grouped(left, linear, gate, stack.segments)
        elif linear.weight.dtype == torch.int8 and shape(linear).pair == 2:
            units, rounded = self.dense("units", 1, len(left)), left.view(torch.int16)
            rows = Count.EXPERT_ROWS if stack.segments.numel() else Count.TOKENS
            self.add(dense.round_rows, TaskGrid(rows), rounded, units, left, left.shape[1])
            left = rounded
        gating = matrix(gate) if gate else up._replace(weight=up.weight[:0])
        scratch = self.scratch("tiles", (TILE_ROWS + dense.PRODUCT_ROWS) * WIDTH)
        self.add(dense.project, grid, out, left, units, up, gating, shape(linear), stack, epilogue, scratch, grouped)
        return out

    def projected(self, name: str, x: Tensor, norm: Norm | None, linear: Linear | Concatenated) -> Tensor:
        """`linear(norm(x))`, in the float32 buffer of this name."""
        out = self.buffer(name, self.limits.tokens, linear.outputs)
        parts = linear.parts if isinstance(linear, Concatenated) else (linear,)
        for part, columns in zip(parts, out.split([part.outputs for part in parts], 1), strict=True):
            self.project(columns, self.normed(x, norm, part), part)
        return out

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

    def _grouped(
        self, x: Tensor, up: QuantisedLinear, gate: Linear | None, segments: Tensor
    ) -> tuple[GroupedProduct, GroupedProduct]:
        """A gate has the format of `up`, and shares its left side unless each has an order."""
        first = self._filled_product("up", x, up, segments)
        if not isinstance(gate, QuantisedLinear):
            return first, first
        if gate.order is None:
            return first, first._replace(groups=_groups(gate, first.groups.totals))
        return first, self._filled_product("gate", x, gate, segments)

    def _filled_product(self, name: str, x: Tensor, linear: QuantisedLinear, segments: Tensor) -> GroupedProduct:
        pair = pairing(self.dtype, linear.weight.dtype if linear.is_fp8 else torch.int8)
        rounds = pair == 2 and not linear.is_fp8
        left = self.buffer(f"{name} left", len(x), linear.columns, torch.int16 if rounds else operand_dtype(pair))
        units = self.dense(f"{name} units", 1, len(x)) if rounds else NO_FLOATS
        count = linear.columns // linear.group_size
        totals = self.buffer(f"{name} totals", len(x), count, torch.int32 if rounds else torch.float32)
        product = GroupedProduct(left, units, _groups(linear, totals))
        order = NO_ORDER if linear.order is None else linear.order
        grid = TaskGrid(Count.EXPERT_SEGMENTS, 1) if segments.numel() else TaskGrid()
        self.add(fill_left, grid, product, x, order, segments, self.scratch("ordered", linear.columns))
        return product


def _groups(linear: QuantisedLinear, totals: Tensor) -> Groups:
    zeros = ZERO_ROWS if linear.zeros is None else linear.zeros.view(-1, WIDTH)
    return Groups(linear.scales.view(-1, WIDTH), zeros, totals, linear.group_size, totals.shape[1])
