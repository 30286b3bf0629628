"""Rounding in whole numbers, since floats lose bytes."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(size: int, step: int) -> int:
    return ceil_div(size, step) * step


def floor_ratio(dividend: int, divisor: int) -> float:
    """To two decimals, rounded down because it is a promise."""
    return 100 * dividend // divisor / 100
