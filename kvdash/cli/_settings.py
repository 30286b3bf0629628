"""The SETTINGS flags, which carry vLLM's names. Their values stay text here: `parse_settings` reads them."""

import functools
from collections.abc import Callable
from typing import Any

import click

_VALUES = {
    "max_model_len": ("TOKENS", "The longest request, such as 8192 or 32K; auto for the longest that fits."),
    "raised_model_limit": ("TOKENS", "For vLLM: the model's limit, where YaRN or an override raises it."),
    "gpu_memory_utilization": ("FRACTION", "The share of each device that the engine may use."),
    "kv_cache_memory_bytes": ("SIZE", "The cache of each device, such as 4GiB. Replaces the estimate."),
    "tensor_parallel_size": ("N", "Devices that share each layer."),
    "pipeline_parallel_size": ("N", "Stages that share the layers."),
    "dtype": ("TYPE", "auto, bfloat16, float16 or float32."),
    "kv_cache_dtype": ("TYPE", "auto or fp8."),
    "quantization": ("METHOD", "How the weights are stored, such as int8 or fp8."),
    "block_size": ("TOKENS", "Tokens in a block of the cache."),
    "max_num_seqs": ("N", "Requests that run at once."),
    "max_num_batched_tokens": ("TOKENS", "Tokens in one step."),
    "cpu_offload_gb": ("GIB", "Weights moved to the host, for each device."),
    "kv_offloading_size": ("GIB", "The host's cache of evicted blocks. It never lengthens the context."),
    "revision": ("REVISION", "A branch, tag or commit on the Hub."),
}
_SWITCHES = {
    "enable_prefix_caching": "Reuse the blocks of a shared prefix.",
    "enable_chunked_prefill": "Cut long prompts into steps.",
    "enforce_eager": "Capture no CUDA graphs.",
    "trust_remote_code": "Accepted, and changes nothing: no remote code is run.",
}
_SHORT = {"tensor_parallel_size": ["-tp"], "pipeline_parallel_size": ["-pp"]}


def settings_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds every setting's flag. The command gets those that were given as one argument, `settings`."""

    @functools.wraps(command)
    def gather(*arguments: Any, **options: Any) -> Any:
        values = {name: options.pop(name) for name in (*_VALUES, *_SWITCHES)}
        settings = {name: value for name, value in values.items() if value is not None}
        return command(*arguments, settings=settings, **options)

    decorated: Callable[..., Any] = gather
    for name, text in reversed(_SWITCHES.items()):
        flag = name.replace("_", "-")
        decorated = click.option(f"--{flag}/--no-{flag}", name, default=None, help=text)(decorated)
    for name, (metavar, text) in reversed(_VALUES.items()):
        flags = [f"--{name.replace('_', '-')}", *_SHORT.get(name, ())]
        decorated = click.option(*flags, name, metavar=metavar, help=text)(decorated)
    return decorated
