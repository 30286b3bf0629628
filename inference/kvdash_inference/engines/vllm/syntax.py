"""vLLM's command line. Its flags have the settings' own names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kvdash_inference.capacity.settings import SETTINGS
from kvdash_inference.commands.flags import Flag
from kvdash_inference.commands.release_flags import ReleaseFlags
from kvdash_inference.commands.release_table import read_table
from kvdash_inference.commands.syntax import Syntax, own_spellings
from kvdash_inference.engines.vllm import options, overrides, speculative_config
from kvdash_inference.engines.vllm.flags import CLASSES, JSON_KEYS
from kvdash_inference.engines.vllm.harmless_flags import USUAL_VALUES
from kvdash_inference.engines.vllm.versions import find_release


@dataclass(frozen=True, kw_only=True, eq=False)
class VllmSyntax(Syntax):
    scales_yarn_length: bool

    def normalised(self, word: str) -> str:
        """`-O3`, `-O 3` and `-O.level=3`. Before it had a flag of its own, the level was a key."""
        if word.startswith("-O."):
            return f"--compilation-config{word[2:]}"
        if level := re.fullmatch(r"-O(?:=(.+)|(\d))?", word):
            has_own_flag = "optimization_level" in self.flag_names
            flag = "--optimization-level" if has_own_flag else "--compilation-config.level"
            return "=".join(filter(None, (flag, *level.groups())))
        return word

    def unpacked(self, flags: Sequence[Flag]) -> Sequence[Flag]:
        lacking = [flag for flag in flags if flag.root not in self.flag_names and flag.root.startswith("spec")]
        return [*speculative_config.by_key(flag for flag in flags if flag not in lacking), *lacking]

    def is_counted(self, flag: Flag) -> bool:
        is_usual = "".join(flag.values) in USUAL_VALUES.get(flag.name, ())
        return is_usual or options.is_counted(flag) or overrides.changes_only_length(flag)

    def implied_settings(self, flags: Sequence[Flag], settings: Mapping[str, Any]) -> dict[str, Any]:
        implied: dict[str, Any] = {}
        if limit := overrides.raised_limit(flags, settings.get("max_model_len"), by_yarn=self.scales_yarn_length):
            implied["raised_model_limit"] = limit
        if Flag("load_format", ("bitsandbytes",)) in flags:
            implied["quantization"] = "bitsandbytes"
        return implied

    def setting_flags(self, name: str, value: object) -> Iterator[Flag]:
        if name == "raised_model_limit" and value:
            yield Flag(overrides.ALLOW_LONG, ("1",))
        yield from super().setting_flags(name, value)


@lru_cache(maxsize=64)
def find_syntax(version: str | None) -> Syntax:
    named = own_spellings(name for name in SETTINGS if name != "raised_model_limit")
    return VllmSyntax(
        program=("vllm", "serve"),
        spellings=named | speculative_config.SPELLINGS,
        release=ReleaseFlags(read_table(__file__), version, CLASSES),
        aliases={"model_tag": "model"},
        json_keys=JSON_KEYS,
        scales_yarn_length=find_release(version).scales_yarn_length,
    )
