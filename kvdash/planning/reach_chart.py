"""Where the lines of the chart of longest context against users go. Both axes are logarithmic."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log2
from typing import Any

from kvdash_inference.advice.search.setup import SetUp

# The plot's edges within the template's viewBox.
LEFT, RIGHT, TOP, BOTTOM = 64, 744, 12, 262
_MOST_TICKS = 9


@dataclass(frozen=True)
class Axis:
    """From one power of two to another."""

    low_power: int
    high_power: int
    start: int
    end: int

    @classmethod
    def around(cls, values: Sequence[int], start: int, end: int) -> "Axis":
        low_power = floor(log2(min(values)))
        return cls(low_power, max(low_power + 1, ceil(log2(max(values)))), start, end)

    def place(self, value: int) -> int:
        share = (log2(value) - self.low_power) / (self.high_power - self.low_power)
        return round(self.start + share * (self.end - self.start))

    def ticks(self) -> list[tuple[int, int]]:
        step = ceil((self.high_power - self.low_power + 1) / _MOST_TICKS)
        return [(2**power, self.place(2**power)) for power in range(self.low_power, self.high_power + 1, step)]


def reach_chart(setups: Sequence[SetUp], users: int, context: int) -> dict[str, Any]:
    """A line for each set-up, and a mark at the demand."""
    reaches = [setup.reach() for setup in setups]
    points = [(users, context), *(point for reach in reaches for point in reach)]
    across = Axis.around([users for users, _ in points], LEFT, RIGHT)
    up = Axis.around([context for _, context in points], BOTTOM, TOP)

    def mark(users: int, context: int) -> dict[str, int]:
        return {"users": users, "context": context, "x": across.place(users), "y": up.place(context)}

    return {
        "left": LEFT,
        "right": RIGHT,
        "top": TOP,
        "bottom": BOTTOM,
        "user_ticks": across.ticks(),
        "context_ticks": up.ticks(),
        "lines": [(setup, [mark(*point) for point in reach]) for setup, reach in zip(setups, reaches, strict=True)],
        "demand": mark(users, context),
    }
