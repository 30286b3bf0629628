"""What the diff's page asks. A manifest may hold secrets, so its text is never sent back."""

from typing import Any

from django import forms

from kvdash.planning.check_form import LoadForm
from kvdash.planning.forms import chosen
from kvdash.planning.models import StoredManifest
from kvdash.profiles.forms import typed
from kvdash_inference.errors import InputError


class _Unechoed(forms.Textarea):
    def format_value(self, value: Any) -> None:
        return None


class _SeveralFiles(forms.FileInput):
    allow_multiple_selected = True


def _pasted(label: str, placeholder: str) -> forms.CharField:
    attributes = {"rows": 10, "wrap": "off", "spellcheck": "false", "class": "mono", "placeholder": placeholder}
    return forms.CharField(label=label, required=False, strip=False, widget=_Unechoed(attributes))


class OptionsForm(forms.Form):
    gpu = typed("Card", "--gpu: where the file names none.", list="gpu-names", placeholder="L40S")
    engine_version = typed("Engine version", "--engine-version: where an image's tag is none.", placeholder="0.19.0")
    models = typed("Models", "--model: what a server or a folder holds.", placeholder="/mnt/models=Qwen/Qwen3-8B")
    ignore = typed("Leave out", "--ignore: names of servers, with commas between them.")

    @staticmethod
    def initial_of(manifest: StoredManifest) -> dict[str, Any]:
        options = manifest.diff_options
        models = ", ".join(f"{name}={model}" for name, model in options.models.items())
        return manifest.options | {"models": models, "ignore": ", ".join(options.ignore)}


class DiffForm(OptionsForm, LoadForm):
    manifest = _pasted("The new manifest", "Kubernetes resources, a chart's values or a compose file")
    manifest_files = forms.Field(label="Or upload its files", required=False, widget=_SeveralFiles)
    old = _pasted("The one deployed now", "Leave it empty to check the new one alone")
    old_files = forms.Field(label="Or upload those", required=False, widget=_SeveralFiles)
    from_stored = chosen("Or take a stored one", {})
    name = typed("Name", "It replaces a stored one of this name.", placeholder="production")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        names = StoredManifest.objects.order_by("name").values_list("name", flat=True)
        self.fields["from_stored"].widget.choices = [("", "none"), *((name, name) for name in names)]

    def asked(self) -> dict[str, Any]:
        """As the API's fields."""
        if not self.is_valid():
            name, messages = next(iter(self.errors.items()))
            raise InputError(f"{self[name].label}: {messages[0]}", field=name)
        if (manifest := self._files("manifest")) is None:
            raise InputError("Paste a manifest, or upload one.", field="manifest")
        return self.cleaned_data | {"manifest": manifest, "from": self._files("old"), "load": self.load()}

    def _files(self, name: str) -> dict[str, bytes] | str | None:
        text, uploads = self.cleaned_data[name], self.cleaned_data[f"{name}_files"]
        if text.strip() and uploads:
            raise InputError(f"{self[name].label} is both pasted and uploaded. Keep one.", field=name)
        return {each.name: each.read() for each in uploads} if uploads else text if text.strip() else None
