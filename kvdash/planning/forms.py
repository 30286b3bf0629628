"""The engine's settings as form fields. Their values stay text here: `parse_settings` reads them."""

from typing import Any

from django import forms

from kvdash.profiles.forms import typed
from kvdash_inference.capacity.setting_values import FRACTION
from kvdash_inference.capacity.settings import SECTIONS, SETTINGS, Setting

_SWITCH_LABELS = {"true": "on", "false": "off"}
_INPUT_MODES = {"N": "numeric", FRACTION.metavar: "decimal"}


def chosen(label: str, options: dict[str, str], help_text: str = "") -> forms.CharField:
    """A menu whose value a service checks, so that a link may use any spelling that the API takes."""
    widget = forms.Select(choices=list(options.items()))
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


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

    def settings(self) -> dict[str, Any]:
        """Those that are filled in."""
        return {name: value for name in SETTINGS if (value := self.cleaned_data.get(name))}

    def sections(self) -> list[dict[str, Any]]:
        """Every setting but the length. A section that holds a value is open, so that nothing counts unseen."""
        sections = {
            title: [self[name] for name, each in SETTINGS.items() if each.section == title] for title in SECTIONS
        }
        return [
            {"title": title, "fields": fields, "is_open": any(field.value() for field in fields)}
            for title, fields in sections.items()
        ]
