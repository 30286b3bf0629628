"""How a start or a running engine can end badly."""

from kvdash_inference.capacity.result import CheckResult


class StartRefused(Exception):
    """The model does not fit the measured budget. `check` has the figures."""

    def __init__(self, check: CheckResult) -> None:
        super().__init__(check)
        self.check = check


class RankFailed(RuntimeError):
    """A rank's process failed or died. The other ranks have been ended."""
