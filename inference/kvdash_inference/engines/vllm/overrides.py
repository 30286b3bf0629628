"""What a command's changes to the model's config do to its length."""

from collections.abc import Iterator, Sequence

from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.setting_values import MAX_MODEL_LEN
from kvdash_inference.commands.flags import Flag
from kvdash_inference.commands.overrides import ConfigOverrides

ALLOW_LONG = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"

_OVERRIDES = ConfigOverrides(("hf_overrides", "rope_scaling", "rope_theta"))
changes_only_length = _OVERRIDES.changes_only_length


def raised_limit(flags: Sequence[Flag], length: object, *, by_yarn: bool) -> int:
    """0 if the model keeps its own. `by_yarn`: this release multiplies the length by YaRN's factor."""
    limits = [_OVERRIDES.number("max_position_embeddings", flags)]
    if by_yarn and "yarn" in _OVERRIDES.text(flags):
        original = _OVERRIDES.number("original_max_position_embeddings", flags)
        limits.append(original * _OVERRIDES.number("factor", flags))
    allowing = (flag.values[0].lower() for flag in flags if flag.name == ALLOW_LONG)
    is_allowed = any(value in ("1", "true") for value in allowing)
    if is_allowed and isinstance(length, int):
        limits.append(length)
    return min(int(max(limits)), MAX_MODEL_LEN)


def yarn_notices(flags: Sequence[Flag]) -> Iterator[Notice]:
    """For a length that is over the model's limit."""
    if "yarn" in _OVERRIDES.text(flags):
        cause = "From vLLM 0.30, YaRN's factor does not raise the model's limit."
        yield Notice("yarn_keeps_limit", f"{cause} Put max_position_embeddings into --hf-overrides too.")
