from typing import Any

from django import forms

from kvdash.fleet.models import Deployment, Host
from kvdash.fleet.services.deployments import MAX_REPLICAS, DeploymentRequest
from kvdash.planning.forms import SettingsForm
from kvdash.profiles.forms import typed
from kvdash_inference.hardware.units import parse_count


class HostField(forms.ChoiceField):
    def __init__(self, any_label: str, **options: Any) -> None:
        def choices() -> list[tuple[str, str]]:
            return [("", any_label), *Host.objects.order_by("name").values_list("name", "name")]

        super().__init__(choices=choices, required=False, **options)


class DeployForm(SettingsForm):
    model = typed("Model", "A profile, a Hugging Face id or a folder.", list="model-names", required="required")
    name = typed("Name", "The model name that clients send to /v1. By default, the model's own.")
    host = HostField("any where it fits")
    count = typed("Devices a replica", inputmode="numeric", placeholder="1")
    devices = typed("Which devices", "Indices, UUIDs or cpu.", placeholder="any")
    replicas = forms.IntegerField(min_value=1, max_value=MAX_REPLICAS, initial=1, required=False)
    share_prefix_cache = forms.BooleanField(
        label="Share the prefix cache between users",
        help_text="More hits, but a hit tells one user what another has asked.",
        required=False,
    )
    record_trace = forms.BooleanField(
        label="Record a trace for replay", help_text="Lengths and salted hashes, never text.", required=False
    )
    replaces = forms.ModelChoiceField(Deployment.objects.served(), required=False, widget=forms.HiddenInput)

    def order(self) -> DeploymentRequest:
        given = self.cleaned_data
        return DeploymentRequest(
            name=given["name"] or given["model"].rstrip("/").rpartition("/")[2],
            model=given["model"],
            settings=self.settings(),
            host=given["host"],
            devices=given["devices"] or (parse_count(given["count"], field="count") if given["count"] else None),
            replicas=given["replicas"] or 1,
            share_prefix_cache=given["share_prefix_cache"],
            record_trace=given["record_trace"],
        )


class VerifyForm(forms.Form):
    host = HostField("any that has this card", help_text="On another card, the prediction is made again for that one.")
    random_weights = forms.BooleanField(
        label="Use random weights",
        help_text="They take the same memory and need no download. A bare config.json always gets them.",
        required=False,
    )
