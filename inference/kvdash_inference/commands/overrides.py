"""Flags that change a model's config, as far as they only change its length."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from kvdash_inference.commands.flags import Flag

_WORDS_OF_YARN = """
    text_config max_position_embeddings rope_scaling rope_parameters rope_theta rope_type type yarn
    factor original_max_position_embeddings attention_factor beta_fast beta_slow mscale mscale_all_dim
    mrope_interleaved mrope_section partial_rotary_factor true false
"""


class ConfigOverrides(NamedTuple):
    flag_names: tuple[str, ...]

    def changes_only_length(self, flag: Flag) -> bool:
        words = set(re.findall(r"\b[A-Za-z_]\w*", self.text([flag])))
        return flag.root in self.flag_names and words <= {*self.flag_names, *_WORDS_OF_YARN.split()}

    def text(self, flags: Iterable[Flag]) -> str:
        """Overrides come as nested JSON or as dotted flags. Both put a value after its key."""
        own = (flag for flag in flags if flag.root in self.flag_names)
        return " ".join(word for flag in own for word in (flag.name, *flag.values))

    def number(self, key: str, flags: Iterable[Flag]) -> float:
        """0 if they do not give it."""
        found = re.search(rf"""\b{key}["': ]{{1,8}}(\d{{1,10}}(\.\d{{1,6}})?)""", self.text(flags))
        return float(found[1]) if found else 0
