"""The ways in which a command lets vLLM go past the model's own limit."""

import re
from collections.abc import Mapping, Sequence

from kvdash_inference.capacity.setting_values import MAX_MODEL_LEN
from kvdash_inference.commands.arguments import Flag
from kvdash_inference.commands.flags import LONG_LENGTH_VARIABLE


def raised_limit(given: Sequence[Flag], environment: Mapping[str, str], length: object) -> int | None:
    """Overrides come as JSON, nested to any depth, or as dotted flags; all of them put a number after its key."""
    text = " ".join(
        " ".join((flag.name, *flag.values)) for flag in given if flag.root in ("hf_overrides", "rope_scaling")
    )
    limits = [_number("max_position_embeddings", text)]
    if "yarn" in text:
        limits.append(_number("original_max_position_embeddings", text) * _number("factor", text))
    if isinstance(length, int) and environment.get(LONG_LENGTH_VARIABLE, "").lower() in ("1", "true"):
        limits.append(length)
    return min(int(max(limits)), MAX_MODEL_LEN) or None


def _number(key: str, text: str) -> float:
    found = re.search(rf"""\b{key}["': ]{{1,8}}(\d{{1,10}}(\.\d{{1,6}})?)""", text)
    return float(found[1]) if found else 0
