"""The left side of a product with a quantised matrix."""

from typing import NamedTuple

from kvdash_kernels.cpu.compiler import Task, kernel
from kvdash_kernels.cpu.grouped_tile import Groups, multiply_groups
from kvdash_kernels.cpu.tile import Panel
from kvdash_kernels.cpu.vectors import broadcast, maximum, reduce_max, reduce_sum
from kvdash_kernels.cpu.views import View, at, spans


class GroupedProduct(NamedTuple):
    """`groups` has the rows of every panel in turn."""

    left: View
    units: View  # what 1 stands for in each row of `left`, if that is int16
    groups: Groups


@kernel
def int16_unit(x: View, width: int, largest_sum: int) -> float:
    """The smallest unit at which the row is int16 multiples whose sizes add up to at most that."""
    peaks, sums = broadcast(1e-30), broadcast(0)
    for lanes in spans(width):
        size = maximum(x[lanes], -x[lanes])
        peaks, sums = maximum(peaks, size), sums + size
    return max(reduce_max(peaks) / (2**15 - 1), reduce_sum(sums) / largest_sum)


@kernel
def fill_left(task: Task, product: GroupedProduct, x: View, order: View, segments: View, scratch: View) -> None:
    """From `x`, in the matrix's order. With `segments`, a task is an expert's rows."""
    first, last, index = task.first, task.last, 0
    if segments:
        first, last, index = segments[first, 0], segments[first, 1], segments[first, 2]
    groups = product.groups
    columns = groups.per_row * groups.size
    for row in range(first, last):
        inputs, factor = at(x, row, 0), 1.0
        if order:
            inputs = at(scratch, task.thread, 0)
            for column in range(columns):
                inputs[column] = x[row, order[index, column]]
        if product.units:
            # A code less its zero point is under 2**8, so no 32-bit sum overflows.
            product.units[row] = int16_unit(inputs, columns, 2**23)
            factor = 1 / product.units[row]
        for group in range(groups.per_row):
            source, target = at(inputs, 0, group * groups.size), at(product.left, row, group * groups.size)
            total = broadcast(0)
            for lanes in spans(groups.size):
                target[lanes] = source[lanes] * factor
                total += target[lanes]
            groups.totals[row, group] = reduce_sum(total)


@kernel
def multiply_panel(sums: View, product: GroupedProduct, start: int, rows: int, panel: Panel, index: int) -> None:
    """The rows from `start` times the panel of this index."""
    scales, zeros, totals, size, per_row = product.groups
    own = Groups(at(scales, index * per_row, 0), at(zeros, index * per_row, 0), at(totals, start, 0), size, per_row)
    multiply_groups(sums, at(product.left, start, 0), rows, panel, own)
