"""Rounding up in whole numbers, since floats lose bytes."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step
