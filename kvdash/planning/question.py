"""What the check page asks: typed in its form, pasted as a command, or uploaded as a config."""

import shlex
from dataclasses import dataclass
from typing import Any

from django import forms

from kvdash.planning.forms import SettingsForm, chosen
from kvdash.planning.links import MAX_PACKED_CHARACTERS, pack_config, unpack_config
from kvdash.profiles.forms import typed
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import storable
from kvdash_inference.advice.pasted import with_known_model
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.config import parse_config
from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.source import read_config
from kvdash_inference.commands import Command, read_command
from kvdash_inference.errors import InputError


@dataclass(frozen=True)
class Question:
    request: CheckRequest
    other_flags: tuple[str, ...] = ()
    """vLLM's flags that are no settings. They are kept in the commands to copy."""
    flag_warnings: tuple[Notice, ...] = ()


class CheckForm(SettingsForm):
    model = typed("Model", list="model-names", placeholder="A Hugging Face id, or a profile")
    config = forms.CharField(required=False, widget=forms.HiddenInput)
    gpu = typed("Card", list="gpu-names", placeholder="H100-80GB")
    count = typed("How many", inputmode="numeric", placeholder="1")
    engine = chosen("Engine", {"": "both", "kvdash": "kvdash", "vllm": "vLLM"})
    engine_version = typed("vLLM version", placeholder="the newest")
    memory_gib = typed("Card memory (GiB)", "Where it is not the catalogue's.")
    flags = typed("Other vLLM flags", "Kept in the command to copy.")

    def is_complete(self) -> bool:
        return bool((self["model"].value() or self["config"].value()) and self["gpu"].value())

    def question(self) -> Question:
        if not self.is_valid():
            name, messages = next(iter(self.errors.items()))
            raise InputError(f"{name}: {messages[0]}", field=name)
        given, line = self.cleaned_data, _read_flags(self.cleaned_data["flags"])
        request = {
            "model": given["model"] or (given["config"] and unpack_config(given["config"])),
            "engine": given["engine"],
            "engine_version": given["engine_version"],
            "hardware": {name: given[name] for name in ("gpu", "count", "memory_gib")},
            "settings": line.settings | self.settings(),
        }
        return Question(CheckRequest.from_json(request), line.other_flags, line.warnings)


def pasted_fields(text: str) -> tuple[dict[str, Any], list[Notice]]:
    """The form's fields for a command, and those of its warnings that the fields alone would not raise again."""
    line = with_known_model(read_command(text), StoredLookup())
    fields = {"model": line.model, "count": line.gpu_count, "engine": "vllm", "engine_version": line.engine_version}
    fields |= line.settings | {"flags": shlex.join(line.other_flags)}
    if "pipeline_parallel_size" not in fields:
        fields.pop("tensor_parallel_size", None)
    repeated = _read_flags(shlex.join(line.other_flags)).warnings
    return fields, [warning for warning in line.warnings if warning not in repeated]


def uploaded_fields(content: bytes) -> dict[str, Any]:
    config = storable(parse_config(content))
    read_config(config)
    if len(packed := pack_config(config)) > MAX_PACKED_CHARACTERS:
        raise InputError("This config.json is too large to travel in a link. Add it under Models, and check that.")
    return {"model": "", "config": packed}


def _read_flags(flags: str) -> Command:
    try:
        return read_command(f"vllm serve MODEL {flags}") if flags else Command("MODEL", {})
    except InputError as error:
        raise InputError(str(error), field="flags") from error
