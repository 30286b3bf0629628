"""What drafts add to a step's time, as the engine has lately timed it.

That runs from almost nothing, for a dense model on a GPU, to half a step for each draft, for
experts or an old processor. It also changes with the batch and the context.
"""

from collections import defaultdict, deque
from statistics import median

# Low, so that a number of drafts is tried before it is ruled out.
_UNTIMED_COST = 0.02
_SAMPLES = 5
# What was ruled out is not timed again, so all timings are dropped now and then.
_STEPS_REMEMBERED = 1024


class DraftCosts:
    def __init__(self) -> None:
        self._plain_s: deque[float] = deque(maxlen=_SAMPLES)
        self._costs: defaultdict[tuple[int, int], deque[float]] = defaultdict(
            lambda: deque([_UNTIMED_COST] * 2, _SAMPLES)
        )
        self._steps = 0

    @property
    def has_baseline(self) -> bool:
        """Whether a step of this batch has been timed without drafts."""
        return bool(self._plain_s)

    def change_batch(self) -> None:
        self._plain_s.clear()

    def observe(self, requests: int, drafts: int, time_s: float) -> None:
        """A step that only decoded."""
        if not drafts:
            self._plain_s.append(time_s)
        elif self._plain_s:
            added = max(0, time_s / median(self._plain_s) - 1)
            self._costs[requests.bit_length(), drafts.bit_length()].append(added / drafts)
        self._steps += 1
        if self._steps % _STEPS_REMEMBERED == 0:
            self._costs.clear()
            self._plain_s.clear()

    def slowdown(self, requests: int, drafts: int) -> float:
        """A step's time with these drafts, as a multiple of its time with none."""
        return 1 + drafts * median(self._costs[requests.bit_length(), drafts.bit_length()])
