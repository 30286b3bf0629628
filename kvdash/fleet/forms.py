from typing import Any

from django import forms

from kvdash.fleet.deployment_request import MAX_REPLICAS, DeploymentRequest
from kvdash.fleet.devices import CPU
from kvdash.fleet.models import Deployment, Host
from kvdash.planning.forms import SettingsForm
from kvdash.planning.links import unpack_config
from kvdash.profiles.forms import typed
from kvdash_inference.capacity.settings import MAX_PARALLEL_SIZE
from kvdash_inference.capacity.source import CONFIG
from kvdash_inference.engines.kvdash.support import MISSING_FEATURES


class HostField(forms.ChoiceField):
    def __init__(self, any_label: str, **options: Any) -> None:
        def choices() -> list[tuple[str, str]]:
            return [("", any_label), *Host.objects.order_by("name").values_list("name", "name")]

        super().__init__(choices=choices, required=False, **options)


class DeployForm(SettingsForm):
    unoffered = (*MISSING_FEATURES, "language_model_only")

    model = typed(
        "Model",
        "A profile, a Hugging Face id or a folder.",
        list="model-names",
        required="required",
    )
    config = forms.CharField(required=False, widget=forms.HiddenInput)
    name = typed("Name", "The model name that clients send to /v1. By default, the model's own.")
    gpu = typed(
        "Card",
        "The only model of card that will do, or cpu.",
        list="gpu-names",
        placeholder="any GPU, or the CPU if no host has one",
    )
    random_weights = forms.BooleanField(
        label="Use random weights",
        help_text="To try memory and speed with no download. The engine then takes only token ids.",
        required=False,
    )
    host = HostField("any where it fits")
    count = forms.IntegerField(
        label="Devices a replica",
        min_value=1,
        max_value=MAX_PARALLEL_SIZE,
        required=False,
        widget=forms.NumberInput({"placeholder": "1"}),
    )
    devices = typed("Which devices", "Indices or UUIDs.", placeholder="any")
    replicas = forms.IntegerField(min_value=1, max_value=MAX_REPLICAS, initial=1, required=False)
    share_prefix_cache = forms.BooleanField(
        label="Share the prefix cache between users",
        help_text="More hits, but a hit tells one user what another has asked.",
        required=False,
    )
    record_trace = forms.BooleanField(
        label="Record a trace for replay",
        help_text="Lengths and salted hashes, never text.",
        required=False,
    )

    def request(self) -> DeploymentRequest:
        given = self.cleaned_data
        is_uploaded = given["config"] and given["model"] == CONFIG
        return DeploymentRequest(
            name=given.get("name") or given["model"].rstrip("/").rpartition("/")[2],
            model=unpack_config(given["config"]) if is_uploaded else given["model"],
            settings=self.settings(),
            host=given["host"],
            gpu=given["gpu"],
            devices=given["devices"] or given["count"],
            replicas=given["replicas"] or 1,
            share_prefix_cache=given["share_prefix_cache"],
            record_trace=given["record_trace"],
            random_weights=given["random_weights"],
        )


class ChangeForm(DeployForm):
    name = None  # type: ignore[assignment]

    def changes(self, deployment: Deployment) -> dict[str, Any]:
        """A setting that was emptied is unset."""
        request = self.request()
        settings = dict.fromkeys(deployment.settings) | dict(request.settings)
        return vars(request) | {"name": deployment.name, "settings": settings}


def initial_for(request: DeploymentRequest) -> dict[str, Any]:
    """What a `ChangeForm` shows for a deployment as it is."""
    initial = vars(request) | {"devices": None}
    if request.devices == [CPU]:
        initial["gpu"] = CPU
    elif isinstance(request.devices, list):
        initial["devices"] = ",".join(request.devices)
    else:
        initial["count"] = request.devices
    for name, value in request.settings.items():
        initial[name] = str(value).lower() if isinstance(value, bool) else value
    return initial


class VerifyForm(forms.Form):
    host = HostField(
        "any that has this card",
        help_text="On another card, the prediction is made again for that one.",
    )
    random_weights = forms.BooleanField(
        label="Use random weights",
        help_text="They take the same memory and need no download. A config.json always gets them.",
        required=False,
    )
