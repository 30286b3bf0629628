"""How a start or a running engine can end badly."""

from importlib.util import find_spec

from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.errors import InputError


class StartRefused(Exception):
    """The model does not fit the measured budget. `check` has the figures."""

    def __init__(self, check: CheckResult) -> None:
        super().__init__(check)
        self.check = check


class EngineFailed(RuntimeError):
    """The engine cannot go on: a rank failed or died, or the model computes nothing of use."""


def explain_non_finite(inputs: str, dtype: str) -> str:
    advice = "The weights may be damaged: download or copy the model again."
    if dtype == "float16":
        advice = f"This model may overflow float16: set dtype to bfloat16 or float32. {advice}"
    return f"The model's logits for {inputs} are not finite. {advice}"


def require_engine_extra() -> None:
    if not find_spec("torch"):
        raise InputError("This install has no engine. Add it with: pip install -c requirements.txt '.[engine]'")
