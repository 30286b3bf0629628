from typing import Any

from django import forms

from kvdash_inference.capacity.config import parse_config
from kvdash_inference.errors import InputError


def typed(label: str, help_text: str = "", **attributes: str) -> forms.CharField:
    """Optional text that a service parses, so that `24GB` and `32k` mean the same everywhere."""
    widget = forms.TextInput({"autocomplete": "off", "spellcheck": "false", **attributes})
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


class HardwareForm(forms.Form):
    gpu = typed("Card", "From the catalogue, or a card of your own if you give its memory.", list="card-names")
    name = typed("Name", "Leave it empty to set the price and count of the card itself.")
    price_per_hour = typed("Price an hour", "For one card, in any one currency.", inputmode="decimal")
    owned = typed("Cards owned", inputmode="numeric")
    memory = typed("Memory", "As nvidia-smi or the box says.", placeholder="24 GB")
    capability = typed("Compute capability", "For an AMD card, its target, such as gfx942.", placeholder="8.6")
    bandwidth_gb_s = typed("Bandwidth (GB/s)", inputmode="decimal")
    tflops = typed("16-bit TFLOPS", inputmode="decimal")


class ImportForm(forms.Form):
    file = forms.FileField(label="A file", required=False)
    text = forms.CharField(
        label="Or paste it", required=False, widget=forms.Textarea({"rows": 9, "wrap": "off"}), strip=False
    )

    def content(self) -> bytes:
        file, text = self.cleaned_data["file"], self.cleaned_data["text"]
        if file and text.strip():
            raise InputError("Give a file or paste a list, not both.")
        return file.read() if file else text.encode()


class ModelForm(forms.Form):
    model = typed(
        "Model", "A Hugging Face id, a catalogue name, or a folder.", list="model-names", placeholder="Qwen/Qwen3-8B"
    )
    revision = typed(
        "Revision", "A branch, tag or commit. The commit that it points to now is pinned.", placeholder="main"
    )
    config = forms.FileField(label="Or upload a config.json", required=False)
    name = typed("Name", "What checks and deployments call it. By default, its id.")

    def reference(self) -> str | dict[str, Any]:
        model, config = self.cleaned_data["model"], self.cleaned_data["config"]
        if bool(model) == bool(config):
            raise InputError("Either name a model or upload its config.json.", field="model")
        return parse_config(config.read()) if config else model


class HubTokenForm(forms.Form):
    token = forms.CharField(
        widget=forms.PasswordInput({"autocomplete": "off"}),
        help_text="A read token from huggingface.co/settings/tokens.",
    )
