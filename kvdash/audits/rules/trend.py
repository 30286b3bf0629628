"""A straight line through a figure of each day."""

from collections.abc import Iterable, Mapping
from statistics import correlation, linear_regression
from typing import NamedTuple

FEWEST_DAYS = 4
LEAST_CORRELATION = 0.7


def whole_days(days: Iterable[int]) -> list[int]:
    """The oldest day is left out: if it lacks its busy hours, the next would pass for a rise."""
    return sorted(days)[1:]


class Trend(NamedTuple):
    rise_a_day: float
    today: float
    days_seen: int

    @classmethod
    def of(cls, daily: Mapping[int, float]) -> "Trend | None":
        """Only of figures that rise steadily. Day 0 is the last 24 hours, and -1 those before."""
        days, figures = list(daily), list(daily.values())
        if len(days) < FEWEST_DAYS or len(set(figures)) == 1 or correlation(days, figures) < LEAST_CORRELATION:
            return None
        rise, today = linear_regression(days, figures)
        return cls(rise, today, len(days))

    def days_until(self, level: float) -> float:
        return max(0.0, (level - self.today) / self.rise_a_day)

    def when(self, level: float) -> str:
        days = self.days_until(level)
        return f"in about {days:,.0f} days" if days >= 1.5 else "within a day or so"

    def evidence(self, level: float) -> dict[str, float]:
        days_left = round(self.days_until(level), 1)
        return {"days_left": days_left, "rise_a_day": round(self.rise_a_day, 4), "days_seen": self.days_seen}
