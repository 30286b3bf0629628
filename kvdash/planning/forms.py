"""The engine's settings as form fields. Their values stay text here: `parse_settings` reads them."""

from typing import Any

from django import forms

from kvdash.profiles.forms import typed
from kvdash_inference.capacity.setting_values import CACHE_DTYPES, DTYPES
from kvdash_inference.capacity.settings import SETTING_NAMES

_SWITCH = {"": "default", "true": "on", "false": "off"}
_SECTIONS = {
    "Device memory": ("gpu_memory_utilization", "kv_cache_memory_bytes", "kv_cache_dtype", "quantization"),
    "Host memory": ("cpu_offload_gb", "kv_offloading_size"),
    "Parallelism and batching": (
        "tensor_parallel_size",
        "pipeline_parallel_size",
        "max_num_seqs",
        "max_num_batched_tokens",
        "block_size",
        "enable_chunked_prefill",
    ),
    "More settings": (
        "dtype",
        "enable_prefix_caching",
        "enforce_eager",
        "trust_remote_code",
        "revision",
        "raised_model_limit",
    ),
}


def chosen(label: str, options: dict[str, str], help_text: str = "") -> forms.CharField:
    """A menu whose value a service checks, so that a link may use any spelling that the API takes."""
    widget = forms.Select(choices=list(options.items()))
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


def _dtypes(spellings: dict[str, str]) -> dict[str, str]:
    return {"": "default"} | {name: name for name in spellings.values()}


class SettingsForm(forms.Form):
    """The labels are vLLM's names, which operators know and messages use."""

    max_model_len = typed(
        "Context length", "max_model_len: 8192, 32K, or auto for the longest that fits.", placeholder="the model's own"
    )
    gpu_memory_utilization = typed("gpu_memory_utilization", inputmode="decimal", placeholder="default")
    kv_cache_memory_bytes = typed("kv_cache_memory_bytes", placeholder="what is left")
    kv_cache_dtype = chosen("kv_cache_dtype", _dtypes(CACHE_DTYPES))
    quantization = typed("quantization", placeholder="as stored")
    cpu_offload_gb = typed("cpu_offload_gb", "Moves weights off each device.", placeholder="0")
    kv_offloading_size = typed("kv_offloading_size", "Keeps evicted blocks; adds no context.", placeholder="0")
    tensor_parallel_size = typed("tensor_parallel_size", inputmode="numeric", placeholder="all cards")
    pipeline_parallel_size = typed("pipeline_parallel_size", inputmode="numeric", placeholder="1")
    max_num_seqs = typed("max_num_seqs", inputmode="numeric", placeholder="default")
    max_num_batched_tokens = typed("max_num_batched_tokens", placeholder="default")
    block_size = typed("block_size", inputmode="numeric", placeholder="default")
    dtype = chosen("dtype", _dtypes(DTYPES))
    enable_prefix_caching = chosen("enable_prefix_caching", _SWITCH)
    enable_chunked_prefill = chosen("enable_chunked_prefill", _SWITCH)
    enforce_eager = chosen("enforce_eager", _SWITCH)
    trust_remote_code = chosen("trust_remote_code", _SWITCH)
    revision = typed("revision", placeholder="as pinned")
    raised_model_limit = typed("raised_model_limit", "For vLLM, under YaRN.", placeholder="the model's own")

    def settings(self) -> dict[str, Any]:
        """Those that are filled in."""
        return {name: value for name in SETTING_NAMES if (value := self.cleaned_data.get(name))}

    def sections(self) -> list[dict[str, Any]]:
        """Every setting but the length. A section that holds a value is open, so that nothing counts unseen."""
        sections = {title: [self[name] for name in names] for title, names in _SECTIONS.items()}
        return [
            {"title": title, "fields": fields, "is_open": any(field.value() for field in fields)}
            for title, fields in sections.items()
        ]
