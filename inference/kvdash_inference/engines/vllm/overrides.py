"""What a command's changes to the model's config do to its length."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.setting_values import MAX_MODEL_LEN
from kvdash_inference.commands.flags import Flag

ALLOW_LONG = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"

_FLAGS = ("hf_overrides", "rope_scaling", "rope_theta")
_WORDS_OF_YARN = """
    text_config max_position_embeddings rope_scaling rope_parameters rope_theta rope_type type yarn
    factor original_max_position_embeddings attention_factor beta_fast beta_slow mscale mscale_all_dim
    mrope_interleaved mrope_section partial_rotary_factor true false
"""


def changes_only_length(flag: Flag) -> bool:
    words = set(re.findall(r"\b[A-Za-z_]\w*", _text([flag])))
    return flag.root in _FLAGS and words <= {*_FLAGS, *_WORDS_OF_YARN.split()}


def raised_limit(flags: Sequence[Flag], length: object, *, by_yarn: bool) -> int:
    """0 if the model keeps its own. `by_yarn`: this release multiplies the length by YaRN's factor."""
    text = _text(flags)
    limits = [_number("max_position_embeddings", text)]
    if by_yarn and "yarn" in text:
        limits.append(_number("original_max_position_embeddings", text) * _number("factor", text))
    allowing = (flag.values[0].lower() for flag in flags if flag.name == ALLOW_LONG)
    is_allowed = any(value in ("1", "true") for value in allowing)
    if is_allowed and isinstance(length, int):
        limits.append(length)
    return min(int(max(limits)), MAX_MODEL_LEN)


def yarn_notices(flags: Sequence[Flag]) -> Iterator[Notice]:
    """For a length that is over the model's limit."""
    if "yarn" in _text(flags):
        cause = "From vLLM 0.30, YaRN's factor does not raise the model's limit."
        yield Notice("yarn_keeps_limit", f"{cause} Put max_position_embeddings into --hf-overrides too.")


def _text(flags: Iterable[Flag]) -> str:
    """Overrides come as nested JSON or as dotted flags. Both put a value after its key."""
    return " ".join(word for flag in flags if flag.root in _FLAGS for word in (flag.name, *flag.values))


def _number(key: str, text: str) -> float:
    found = re.search(rf"""\b{key}["': ]{{1,8}}(\d{{1,10}}(\.\d{{1,6}})?)""", text)
    return float(found[1]) if found else 0
