"""What a product does for a checkpoint's quantised matrix: it sums each group by itself, then scales it."""

from typing import NamedTuple

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.target import WIDTH
from kvdash_kernels.cpu.tile import Panel, multiply
from kvdash_kernels.cpu.vectors import broadcast, maximum, reduce_max, reduce_sum
from kvdash_kernels.cpu.views import Lanes, View, at, spans


class GroupedRows(NamedTuple):
    """The left side of a product. `units` and `totals` are [rows, groups]."""

    numbers: View
    units: View  # what 1 stands for in `numbers`
    totals: View  # the sum of each group's inputs, for the zero points
    groups: int
    size: int


class Groups(NamedTuple):
    """`scales` and `zeros` have a row for each panel: [groups, WIDTH]."""

    left: GroupedRows
    scales: View
    zeros: View
    midpoint: float  # what was added to the codes to make them unsigned
    steps: int  # of a tile, in a group


@kernel
def int16_unit(x: View, width: int) -> float:
    """The smallest unit at which int16 multiples, times bytes, cannot overflow a 32-bit sum."""
    peaks, sums = broadcast(1e-30), broadcast(0)
    for lanes in spans(width):
        size = maximum(x[lanes], -x[lanes])
        peaks, sums = maximum(peaks, size), sums + size
    return max(reduce_max(peaks) / (2**15 - 1), reduce_sum(sums) / 2**24)


@kernel
def group_rows(
    task: Task, left: GroupedRows, x: View, order: View, segments: View, scratch: View, rounds: bool
) -> None:
    """Fill `left` from `x`, in the matrix's order. With `segments`, a task is an expert's rows."""
    first, last, index = task.first, task.last, 0
    if segments:
        first, last, index = segments[first, 0], segments[first, 1], segments[first, 2]
    for row in range(first, last):
        inputs = at(x, row, 0)
        if order:
            inputs = at(scratch, task.thread, 0)
            for column in range(left.groups * left.size):
                inputs[column] = x[row, order[index, column]]
        for group in range(left.groups):
            source, target = at(inputs, 0, group * left.size), at(left.numbers, row, group * left.size)
            unit, total = int16_unit(source, left.size) if rounds else 1.0, broadcast(0)
            for lanes in spans(left.size):
                target[lanes] = source[lanes] * (1 / unit)
                total += target[lanes]
            left.units[row, group], left.totals[row, group] = unit, reduce_sum(total)


@kernel
def multiply_groups(sums: View, partial: View, groups: Groups, start: int, rows: int, panel: Panel, index: int) -> None:
    """As `tile.multiply`, for the rows from `start` and the panel of this index."""
    left, whole = groups.left, Lanes(0, WIDTH)
    for row in range(rows):
        sums[row, whole] = 0
    for group in range(left.groups):
        step, lanes = group * groups.steps, Lanes(group * WIDTH, WIDTH)
        part = Panel(at(panel.first, step, 0), at(panel.ahead, step, 0), panel.second, panel.second_out)
        multiply(partial, at(left.numbers, start, group * left.size), rows, part, groups.steps)
        scales = groups.scales[index, lanes]
        zeros = groups.zeros[index, lanes] + groups.midpoint if groups.zeros else broadcast(groups.midpoint)
        for row in range(rows):
            centred = partial[row, whole] - zeros * left.totals[start + row, group]
            sums[row, whole] += centred * (scales * left.units[start + row, group])
