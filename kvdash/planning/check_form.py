"""What the check page asks: typed in its form, pasted as a command, or uploaded as a config."""

from contextlib import suppress
from typing import Any

from django import forms

from kvdash.planning.forms import SettingsForm, engine_field, flags_field, version_field
from kvdash.planning.links import MAX_PACKED_CHARACTERS, check_fields, pack_config, unpack_config
from kvdash.profiles.forms import typed
from kvdash.profiles.lookup import StoredLookup
from kvdash.web.json_body import storable
from kvdash_inference.advice.pasted import read_check
from kvdash_inference.advice.request import HARDWARE_FIELDS, NODE_FIELDS, CheckRequest
from kvdash_inference.capacity.config import parse_config
from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.setting_values import MAX_MODEL_LEN, count_up_to
from kvdash_inference.capacity.source import read_config
from kvdash_inference.commands.reading import MAX_COMMAND_CHARS
from kvdash_inference.commands.secrets import is_plain_location
from kvdash_inference.errors import InputError
from kvdash_inference.speed.load import LOAD_FIELDS

_ANY_CHECK = {"model": "MODEL", "hardware": {"gpu": "GPU"}}


_LOAD_INPUTS = {name: typed(name, each.help, placeholder=each.left_out) for name, each in LOAD_FIELDS.items()}
_EveryLoadField: Any = type("EveryLoadField", (forms.Form,), _LOAD_INPUTS)


class LoadForm(_EveryLoadField):
    def load(self) -> dict[str, str]:
        """The fields of the load that are filled in."""
        return {name: value for name in LOAD_FIELDS if (value := self[name].value())}

    def load_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in LOAD_FIELDS]


class NodeForm(forms.Form):
    gpus_per_node = typed("Cards a node", NODE_FIELDS["gpus_per_node"], inputmode="numeric", placeholder="as usual")
    linked_gpus = typed("Linked cards", NODE_FIELDS["linked_gpus"], inputmode="numeric", placeholder="as usual")


class CheckForm(SettingsForm, LoadForm, NodeForm):
    model = typed("Model", list="model-names", placeholder="A Hugging Face id, or a profile")
    config = forms.CharField(required=False, widget=forms.HiddenInput)
    gpu = typed("Card", list="gpu-names", placeholder="H100-80GB")
    count = typed("How many", inputmode="numeric", placeholder="1")
    engine = engine_field("side by side")
    engine_version = version_field()
    replicas = typed("Replicas", "Copies of the server, each on so many cards.", inputmode="numeric", placeholder="1")
    users_at = typed("Also count users at", "A usual request's length.", placeholder="tokens")
    memory_gib = typed("Card memory (GiB)", "Where it is not the catalogue's.")
    flags = flags_field()

    def is_complete(self) -> bool:
        return bool((self["model"].value() or self["config"].value()) and self["gpu"].value())

    def request(self) -> CheckRequest:
        if not self.is_valid():
            name, messages = next(iter(self.errors.items()))
            raise InputError(f"{name}: {messages[0]}", field=name)
        given = self.cleaned_data
        request = {
            "model": given["model"] or (given["config"] and unpack_config(given["config"])),
            **{name: given[name] for name in ("engine", "engine_version", "flags", "replicas")},
            "hardware": {name: given[name] for name in HARDWARE_FIELDS},
            "settings": self.settings(),
            "load": self.load() or None,
        }
        return CheckRequest.from_json(request)

    def further_length(self) -> int | None:
        given = self.cleaned_data["users_at"]
        return count_up_to(MAX_MODEL_LEN)(given, field="users_at") if given else None

    def link_fields(self) -> dict[str, Any]:
        """As they were typed, but for what may hold a secret."""
        fields = {name: self.data.get(name) for name in self.data if name in self.fields}
        if not is_plain_location((fields.get("model") or "")[:MAX_COMMAND_CHARS]):
            del fields["model"]
        if fields.pop("flags", None):
            asked = {name: self.data.get(name) for name in ("engine", "engine_version", "flags")}
            with suppress(InputError):
                request = CheckRequest.from_json(asked | _ANY_CHECK)
                syntax = request.flag_syntax
                settings = syntax.flags_of(request.settings.to_json())
                fields["flags"] = syntax.line([*settings, *request.flags])
        return fields


def pasted_fields(text: str) -> tuple[dict[str, Any], tuple[Notice, ...]]:
    """The form's fields for a command, but for the card's; and what was assumed in reading it."""
    if not text.strip():
        raise InputError("Paste a command first.", field="command")
    request = read_check({"command": text, "hardware": _ANY_CHECK["hardware"]}, StoredLookup())
    return check_fields(request) | {"gpu": None}, request.assumptions


def uploaded_fields(content: bytes) -> dict[str, Any]:
    config = storable(parse_config(content))
    read_config(config)
    if len(packed := pack_config(config)) > MAX_PACKED_CHARACTERS:
        raise InputError("This config.json is too large to travel in a link. Add it under Models, and check that.")
    return {"model": "", "config": packed}
