"""How finely the past is kept. A workload never has more than about 5,800 samples."""

from dataclasses import dataclass

MINUTE_S = 60
HOUR_S = 60 * MINUTE_S
DAY_S = 24 * HOUR_S


@dataclass(frozen=True)
class Tier:
    step_s: int
    kept_s: int

    def start_of(self, time_s: float) -> int:
        return int(time_s) // self.step_s * self.step_s


TIERS = (Tier(5, HOUR_S), Tier(MINUTE_S, 2 * DAY_S), Tier(HOUR_S, 90 * DAY_S))
FINEST, COARSEST = TIERS[0], TIERS[-1]


def tier_for(span_s: float) -> Tier:
    """The finest tier that reaches so far back."""
    return next((tier for tier in TIERS if span_s <= tier.kept_s), COARSEST)
