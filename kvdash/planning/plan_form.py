"""What the search page asks. It leads with the load and the limits, and folds the settings away."""

from django import forms

from kvdash.planning.check_form import LoadForm, NodeForm
from kvdash.planning.forms import SettingsForm, chosen, engine_field, version_field
from kvdash.planning.links import unpack_config
from kvdash.planning.searching import read_demand
from kvdash.profiles.forms import typed
from kvdash_inference.advice.request import NODE_FIELDS
from kvdash_inference.advice.search.demand import Demand
from kvdash_inference.capacity.settings import SETTING_NAMES
from kvdash_inference.speed.limits import LIMIT_FIELDS

_NAMED = ("replay", *LIMIT_FIELDS, "context", "users", "engine", "engine_version", "prices", "owned", "only_owned")
_FURTHER = ("max_concurrency", "range_ratio", "shared_prefix_len", "acceptance_rate", "percentile")


def _searched(name: str) -> forms.CharField:
    return typed(name, inputmode="numeric", placeholder="searched")


class PlanForm(SettingsForm, LoadForm, NodeForm):
    # A search sets the first two itself, and the third changes no figure.
    max_model_len = kv_cache_memory_bytes = trust_remote_code = None  # type: ignore[assignment]

    model = typed("Model", list="model-names", placeholder="Qwen/Qwen3-8B")
    config = forms.CharField(required=False, widget=forms.HiddenInput)
    engine = engine_field("side by side")
    engine_version = version_field()

    request_rate = typed("Requests a second", inputmode="decimal", placeholder="30")
    input_len = typed("Prompt tokens", placeholder="1024")
    output_len = typed("Answer tokens", placeholder="256")
    replay = forms.CharField(required=False, widget=forms.HiddenInput)
    ttft_ms = typed("TTFT limit, ms", "The first token.", inputmode="decimal", placeholder="no limit")
    tpot_ms = typed("TPOT limit, ms", "Each further token.", inputmode="decimal", placeholder="no limit")
    percentile = chosen("Limits hold for", {"": "90% of requests", "p50": "50%", "p99": "99%", "mean": "the mean"})

    users = typed("Users", "At the same time.", inputmode="numeric", placeholder="50")
    context = typed("Context length", "The longest request.", placeholder="8192")

    prices = typed("Prices", "For one card and hour, over the stored ones.", placeholder="L40S=1.10, H100=2.50")
    owned = typed("Cards owned", "Over the stored counts.", placeholder="L40S=8")
    only_owned = forms.BooleanField(label="Only the hardware that I own", required=False)

    tensor_parallel_size = _searched("tensor_parallel_size")
    pipeline_parallel_size = _searched("pipeline_parallel_size")
    data_parallel_size = _searched("data_parallel_size")
    max_num_seqs = _searched("max_num_seqs")
    kv_cache_dtype = chosen("kv_cache_dtype", {"": "searched", "auto": "16 bits, or the checkpoint's", "fp8": "fp8"})

    def demand(self) -> Demand:
        fields = self.cleaned_data
        model = fields["model"] or (unpack_config(fields["config"]) if fields["config"] else None)
        named = {name: fields[name] for name in (*_NAMED, *NODE_FIELDS)}
        return read_demand({"model": model, "load": self.load() or None, "settings": self.settings(), **named})

    def further_fields(self) -> list[forms.BoundField]:
        """A field that a search refuses shows only to carry that message."""
        refused = [name for name in ("burst", "num_prompts") if self[name].value()]
        return [self[name] for name in (*_FURTHER, *refused)]

    def has_further(self) -> bool:
        return any(field.value() for field in self.further_fields())

    def fixed_settings(self) -> list[forms.BoundField]:
        return [field for field in self if field.name in SETTING_NAMES and self.shows(field.name)]

    def has_fixed_settings(self) -> bool:
        return any(field.value() for field in self.fixed_settings())
