"""How a start or a running engine can end badly."""

from importlib.util import find_spec

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.errors import InputError


class StartRefused(Exception):
    """The model does not fit the measured budget. `check` has the figures."""

    def __init__(self, check: CheckResult) -> None:
        super().__init__(check)
        self.check = check


class RankFailed(RuntimeError):
    """A rank's process failed or died. The other ranks have been ended."""


def require_engine_extra() -> None:
    if not find_spec("torch"):
        raise InputError("This install has no engine. Add it with: pip install -c requirements.txt '.[engine]'")
