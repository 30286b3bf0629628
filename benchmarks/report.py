"""Timing a call, and printing a figure beside its target."""

import statistics
import time
from collections.abc import Callable


def median_s(call: Callable[[], object], repeats: int = 9) -> float:
    """The median time of a call, after one that is not timed."""
    call()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def show(
    name: str, value: float, unit: str = "", *, at_most: float | None = None, at_least: float | None = None
) -> None:
    """Print one figure, and whether it meets its target if it has one."""
    verdict = ""
    if at_most is not None:
        verdict = f"target at most {at_most:,g}: {'met' if value <= at_most else 'MISSED'}"
    elif at_least is not None:
        verdict = f"target at least {at_least:,g}: {'met' if value >= at_least else 'MISSED'}"
    figure = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    print(f"{name:<64} {figure:>10} {unit:<10} {verdict}".rstrip(), flush=True)
