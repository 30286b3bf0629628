"""vLLM's arguments as named flags, read the way its own parser reads them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kvdash_inference.commands import flags
from kvdash_inference.errors import InputError

_FLAG = re.compile(r"(--?)([A-Za-z][\w.+-]{0,99})(?:=(.*))?", re.DOTALL)
_LISTS = {
    "allowed_media_domains",
    "cpu_offload_params",
    "cuda_graph_sizes",
    "cudagraph_capture_sizes",
    "ignore_patterns",
    "kv_cache_dtype_skip_layers",
    "logits_processors",
    "lora_modules",
    "lora_target_modules",
    "offload_params",
    "served_model_name",
}
_ALIASES = {"model_tag": "model", "device_memory_utilization": "gpu_memory_utilization"}


@dataclass(frozen=True)
class Flag:
    name: str
    values: tuple[str, ...] = ()

    @property
    def root(self) -> str:
        """`speculative_config` for `--speculative-config.method`."""
        return self.name.partition(".")[0]

    @property
    def words(self) -> tuple[str, ...]:
        if len(self.values) == 1 and self.values[0].startswith("-"):
            return (f"{flags.spelled(self.name)}={self.values[0]}",)
        return (flags.spelled(self.name), *self.values)


def read_flags(arguments: Sequence[str]) -> list[Flag]:
    """The flags in order. A word that belongs to no flag is the model, as `--model` is."""
    found: list[tuple[str, list[str]]] = []
    takes_value = has_model = False
    for word in arguments:
        if match := _FLAG.fullmatch(re.sub(r"^-O(?=\d)", "-O=", word)):
            name = _full_name(match[2], short=match[1] == "-")
            found.append((name, [] if match[3] is None else [match[3]]))
            takes_value = match[3] is None and not flags.is_switch(name)
            has_model |= name == "model"
        elif takes_value or (found and flags.is_switch(found[-1][0]) and word.lower() in ("true", "false")):
            found[-1][1].append(word)
            takes_value = takes_value and _takes_several(found[-1][0])
        elif word in ("$@", "${@}", "$*"):
            continue  # a script's own arguments, of which a paste has none
        elif not has_model:
            found.append(("model", [word]))
            has_model = True
        elif variable := re.match(r"\$\{?[\w@]{1,64}", word):
            message = f"The paste does not define {variable[0].replace('{', '')}. Write its flags in, or take it out."
            raise InputError(message, field="command")
        else:
            after = f"after {flags.spelled(found[-1][0])}" if found[-1][0] != "model" else "after the model"
            raise InputError(f"A word {after} belongs to no flag. Is a dash or a quote missing?", field="command")
    return [Flag(name, tuple(values)) for name, values in found]


def _takes_several(name: str) -> bool:
    return name in _LISTS or name.partition(".")[0] not in flags.KNOWN


def _full_name(typed: str, *, short: bool) -> str:
    head, dot, key = typed.partition(".")
    name = head.replace("-", "_")
    if name in flags.SHORT_FLAGS and (short or name in ("tp", "pp", "dp")):
        name = "compilation_config" if name == "O" and dot else flags.SHORT_FLAGS[name]
    elif name in _ALIASES:
        name = _ALIASES[name]
    elif name not in flags.KNOWN:
        # argparse takes any unambiguous beginning, and vLLM's own log suggests one: --kv-cache-memory.
        completions = [known for known in flags.KNOWN if known.startswith(name)]
        name = completions[0] if len(completions) == 1 and completions[0] in flags.SETTINGS else name
    return f"{name}{dot}{key}"
