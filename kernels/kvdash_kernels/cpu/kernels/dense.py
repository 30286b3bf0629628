"""Embedding, norms and projections."""

import math
from typing import NamedTuple

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.kernels.quantised import GroupedProduct, int16_unit, multiply_panel
from kvdash_kernels.cpu.target import HALVED, LANES, TILE_ROWS, WIDTH
from kvdash_kernels.cpu.tile import Panel, multiply
from kvdash_kernels.cpu.vectors import Vector, broadcast, exp, maximum, reduce_sum
from kvdash_kernels.cpu.views import Lanes, View, at, spans, strided

PLAIN, SILU, GELU_TANH, RELU2, SOFT_CAP = range(5)
ACTIVATIONS = {"silu": SILU, "gelu_tanh": GELU_TANH, "relu2": RELU2}
PRODUCT_ROWS = 16 * TILE_ROWS
# How far ahead of a lone tile its weights are prefetched.
AHEAD_NUMBERS = 2048
QUANTISED_AHEAD_BYTES = 8192


class Matrix(NamedTuple):
    """`weight` has a row for each panel of `WIDTH` outputs: [inputs / pair, WIDTH, pair]."""

    weight: View
    scales: View
    bias: View


class Shape(NamedTuple):
    inputs: int
    outputs: int
    pair: int


class Stack(NamedTuple):
    """Which matrix of a stack a task takes.

    Heads: the task's column runs through all their panels; each has its columns of `left` and
    `out`. Experts: the task's row is one of `segments`, which gives (first row, last row, expert).
    """

    left_step: int
    out_step: int
    segments: View


class Epilogue(NamedTuple):
    """What becomes of a product: `out = scale * activation(product)`, or `out +=` when `adds`."""

    activation: int = PLAIN
    scale: float = 1.0
    adds: bool = False
    soft_cap: float = 0.0


@kernel
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


@kernel
def cap(x: Vector, soft_cap: float) -> Vector:
    return 2 * soft_cap * sigmoid(x * (2 / soft_cap)) - soft_cap


@kernel
def mean_square(x: View, width: int) -> float:
    squares = broadcast(0)
    for lanes in spans(width):
        squares += x[lanes] * x[lanes]
    return reduce_sum(squares) / width


@kernel
def embed(task: Task, hidden: View, tokens: View, table: Matrix, shape: Shape, first_token: int, scale: float) -> None:
    for row in range(task.first, task.last):
        token = tokens[row] - first_token
        if not 0 <= token < shape.outputs:
            for lanes in spans(shape.inputs):
                hidden[row, lanes] = 0
            continue
        numbers = strided(at(table.weight, token // WIDTH, token % WIDTH * shape.pair), WIDTH * shape.pair)
        factor = scale * table.scales[token] if table.scales else scale
        for step in range(shape.inputs // shape.pair):
            for half in range(shape.pair):
                hidden[row, step * shape.pair + half] = numbers[step, half] * factor


class NormParams(NamedTuple):
    """An RMS norm of each of `groups` runs of `width` numbers; none without a `weight`."""

    weight: View
    weight_step: int
    eps: float
    groups: int
    width: int
    mean_squares: View  # [rows, groups], where they are not the rows' own


@kernel
def measure(task: Task, x: View, norm: NormParams) -> None:
    for row in range(task.first, task.last):
        for group in range(norm.groups):
            norm.mean_squares[row, group] = mean_square(at(x, row, group * norm.width), norm.width)


@kernel
def normalise(task: Task, out: View, x: View, rows: View, norm: NormParams, epilogue: Epilogue) -> None:
    """Row i of `out` comes from row `rows[i]` of `x`, or from row i."""
    for row in range(task.first, task.last):
        for group in range(norm.groups):
            source = at(x, rows[row] if rows else row, group * norm.width)
            target = at(out, row, group * norm.width)
            weight, factor = at(norm.weight, 0, group * norm.weight_step), epilogue.scale
            if norm.weight:
                square = norm.mean_squares[row, group] if norm.mean_squares else mean_square(source, norm.width)
                factor /= math.sqrt(square + norm.eps)
            for lanes in spans(norm.width):
                y = source[lanes] * factor
                if norm.weight:
                    y *= weight[lanes]
                target[lanes] = target[lanes] + y if epilogue.adds else y


@kernel
def copy_heads(task: Task, out: View, out_step: int, x: View, x_step: int, heads: int, width: int) -> None:
    for row in range(task.first, task.last):
        for head in range(heads):
            for lanes in spans(width):
                at(out, row, head * out_step)[lanes] = at(x, row, head * x_step)[lanes]


@kernel
def round_rows(task: Task, out: View, units: View, x: View, width: int) -> None:
    """Each row as int16 multiples of the smallest unit at which no 32-bit sum can overflow."""
    for row in range(task.first, task.last):
        unit = units[row] = int16_unit(at(x, row, 0), width, 2**24)
        for lanes in spans(width):
            out[row, lanes] = x[row, lanes] * (1 / unit)


@kernel
def _activate(x: Vector, activation: int) -> Vector:
    if activation == RELU2:
        return maximum(x, 0) * x
    # 0.5 * (1 + tanh(y)) is sigmoid(2y).
    return x * sigmoid(x if activation == SILU else (x + 0.044715 * x * x * x) * (2 * math.sqrt(2 / math.pi)))


@kernel
def project(
    task: Task,
    out: View,
    left: View,
    units: View,
    up: Matrix,
    gate: Matrix,
    shape: Shape,
    stack: Stack,
    epilogue: Epilogue,
    scratch: View,
    grouped: tuple[GroupedProduct, GroupedProduct] | None,
) -> None:
    """One panel of `left @ up`, or of `activation(left @ gate) * (left @ up)`.

    Quantised matrices take their left sides and their scales from `grouped`: those of `up`, then of `gate`.
    """
    panels = (shape.outputs + WIDTH - 1) // WIDTH
    first, last, index = task.first, task.last, task.column // panels
    if stack.segments:
        segment = at(stack.segments, first, 0)
        first, last, index = segment[0], segment[1], segment[2]
    column = task.column % panels * WIDTH
    lanes, whole = Lanes(column, shape.outputs - column), Lanes(0, WIDTH)
    left, out = at(left, 0, index * stack.left_step), at(out, 0, index * stack.out_step)
    steps, step_size = shape.inputs // shape.pair, WIDTH * shape.pair
    # Several tiles share the prefetching of the next panel, which keeps memory busy throughout.
    tiles = (last - first + TILE_ROWS - 1) // TILE_ROWS
    ahead_size = step_size // tiles
    lone_ahead = AHEAD_NUMBERS + (steps // 2 * step_size if HALVED and shape.pair == 1 else 0)
    if grouped is not None:
        lone_ahead = QUANTISED_AHEAD_BYTES
    for part in range(2 if gate.weight else 1):
        matrix = gate if part else up
        weight = at(matrix.weight, index * panels + column // WIDTH, 0)
        following = (
            at(gate.weight, index * panels + column // WIDTH, 0)
            if gate.weight and not part
            else at(up.weight, index * panels + column // WIDTH + 1, 0)
        )
        factors = at(matrix.scales, 0, index * shape.outputs)[lanes] if matrix.scales else broadcast(1)
        bias = at(matrix.bias, 0, index * shape.outputs)[lanes] if matrix.bias else broadcast(0)
        for tile in range(tiles):
            start = first + tile * TILE_ROWS
            rows = min(TILE_ROWS, last - start)
            ahead = at(following, 0, tile * steps * ahead_size) if tiles > 1 else at(weight, 0, lone_ahead)
            panel = Panel(strided(weight, step_size), strided(ahead, ahead_size), LANES * shape.pair, LANES)
            sums = strided(at(scratch, task.thread, 0), WIDTH)
            ups = at(sums, TILE_ROWS + tile * TILE_ROWS, 0)
            if grouped is None:
                multiply(sums, at(left, start, 0), rows, panel, steps)
            else:
                units = grouped[part].units
                multiply_panel(sums, grouped[part], start, rows, panel, index * panels + column // WIDTH)
            for row in range(rows):
                y = sums[row, whole] * (factors * units[start + row] if units else factors) + bias
                if gate.weight and not part:
                    ups[row, whole] = y
                    continue
                if PLAIN < epilogue.activation < SOFT_CAP:
                    y = _activate(y, epilogue.activation)
                y = (y * ups[row, whole] if part else y) * epilogue.scale
                if epilogue.activation == SOFT_CAP:
                    y = cap(y, epilogue.soft_cap)
                out[start + row, lanes] = out[start + row, lanes] + y if epilogue.adds else y
