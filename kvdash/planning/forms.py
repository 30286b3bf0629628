"""The settings as form fields. Their values stay text here: `parse_settings` reads them."""

from collections.abc import Container
from contextlib import suppress
from typing import Any

from django import forms

from kvdash.profiles.forms import typed
from kvdash_inference.capacity.setting_values import FRACTION
from kvdash_inference.capacity.settings import SECTIONS, SETTINGS, Setting
from kvdash_inference.engines.registry import OWN_ENGINE, SIZED_ENGINES, USUAL_ENGINE
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import parse_count

_SWITCH_LABELS = {"true": "on", "false": "off"}
_INPUT_MODES = {"N": "numeric", FRACTION.metavar: "decimal"}

DEFAULT_ENGINE = f"{OWN_ENGINE.title}, else {USUAL_ENGINE.title}"


def chosen(label: str, options: dict[str, str], help_text: str = "") -> forms.CharField:
    """A menu whose value a service checks, so that a link may use any of the API's spellings."""
    widget = forms.Select(choices=list(options.items()))
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


def engine_field(unnamed: str | None = None) -> forms.CharField:
    """`unnamed` labels the choice of naming none, where there is one."""
    titles = {name: engine.title for name, engine in SIZED_ENGINES.items()}
    return chosen("Engine", {"": unnamed, **titles} if unnamed else titles)


def version_field() -> forms.CharField:
    return typed("Engine version", placeholder="the newest")


def flags_field() -> forms.CharField:
    return typed("Other flags", "Kept in the command to copy. A value that may be secret is not.")


def _field(name: str, setting: Setting) -> forms.CharField:
    """Its label is vLLM's name, which operators know and messages use."""
    if choices := setting.type.choices:
        options = {"": setting.left_out} | {choice: _SWITCH_LABELS.get(choice, choice) for choice in choices}
        return chosen(name, options, setting.help)
    mode = _INPUT_MODES.get(setting.type.metavar, "text")
    return typed(name, setting.help, placeholder=setting.left_out, inputmode=mode)


_EverySetting: Any = type(
    "EverySetting", (forms.Form,), {name: _field(name, setting) for name, setting in SETTINGS.items()}
)


class SettingsForm(_EverySetting):
    max_model_len = typed(
        "Context length", "max_model_len: 8192, 32K, or auto for the longest that fits.", placeholder="the model's own"
    )

    unoffered: Container[str] = ()
    """Settings that this form shows only while they have a value, as it does the rare ones."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # A menu offers the usual values. It must not lose another that came in a link.
        for name in SETTINGS.keys() & self.fields.keys():
            widget, value = self.fields[name].widget, self[name].value()
            if value and isinstance(widget, forms.Select) and value not in dict(widget.choices):
                widget.choices = [*widget.choices, (value, str(value)[:40])]

    def clean(self) -> dict[str, Any]:
        """An empty tensor size takes all of a stage's cards, so it follows their count."""
        given = self.cleaned_data
        if given.get("count") and given.get("pipeline_parallel_size") and not given.get("tensor_parallel_size"):
            names = ("count", "pipeline_parallel_size", "data_parallel_size")
            # What is no number is refused later, with the other fields.
            with suppress(InputError):
                count, stages, copies = (parse_count(given.get(name) or 1, field=name) for name in names)
                if count >= 2 * stages * copies > 0:
                    given["tensor_parallel_size"] = count // (stages * copies)
        return given

    def settings(self) -> dict[str, Any]:
        """Those that are filled in."""
        return {name: value for name in SETTINGS if (value := self.cleaned_data.get(name))}

    def sections(self) -> list[dict[str, Any]]:
        """Every setting but the length. A section with a value is open, so that none counts unseen."""
        shown = [self[name] for name in SETTINGS if name in self.fields and self.shows(name)]
        sections = {title: [field for field in shown if SETTINGS[field.name].section == title] for title in SECTIONS}
        return [
            {"title": title, "fields": fields, "is_open": any(field.value() for field in fields)}
            for title, fields in sections.items()
            if fields
        ]

    def shows(self, name: str) -> bool:
        is_offered = not SETTINGS[name].is_rare and name not in self.unoffered
        return is_offered or bool(self[name].value())
