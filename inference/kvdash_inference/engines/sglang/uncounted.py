"""The settings, and the gaps in a command, that a check for SGLang does not count."""

from collections.abc import Iterator
from math import inf

from kvdash_inference.capacity.result import Uncounted
from kvdash_inference.commands.release_table import LATEST
from kvdash_inference.engines.sglang.backends import HOPPER, generation
from kvdash_inference.engines.sglang.config import SglangConfig
from kvdash_inference.engines.sglang.versions import numbered
from kvdash_inference.engines.sglang.weights import lora_bytes
from kvdash_inference.engines.sglang.windows import has_misfitting_windows

_COUNTED_SPECULATION = ("ngram", "draft_model", "mtp", "eagle", "eagle3")
# Few adapters have a higher rank.
_HIGHEST_USUAL_RANK = 256
# SGLang's image for DeepSeek V4 on Hopper logged this much more than the weights of 1.0.1.
_OTHER_BUILD_SHARE = 0.23


def find_uncounted(config: SglangConfig, version: str | None, weights_bytes: int) -> Iterator[Uncounted]:
    settings, method = config.settings, config.settings.spec_method
    if method and method not in _COUNTED_SPECULATION:
        yield Uncounted(f"--speculative-algorithm {method.upper()}", "this kind of speculation")
    elif method and method != "ngram" and config.drafter is None:
        yield Uncounted(str(settings.spec_model), "a draft model that it could not read", code="draft_not_found")
    if config.parallelism.context > 1:
        yield Uncounted("--dcp-size", "decode-context parallelism in SGLang", inf, inf, changes_need=True)
    if settings.kv_cache_dtype == "nvfp4":
        yield Uncounted("--kv-cache-dtype nvfp4", "a 4-bit cache in SGLang", 0, inf)
    is_involved = bool(method) or config.parallelism.attention_data > 1
    is_counted = config.release.takes_state_slots if is_involved else config.release.splits_state_by_ratio
    if config.shape.has_state and not is_counted:
        yield Uncounted(f"version {config.release}", "its early pool of recurrent state", inf, inf, changes_need=True)
    if settings.enable_lora and config.options.has_adapters:
        yield from _of_adapters(config)
    yield from _of_kernels(config, version, weights_bytes)


def _of_kernels(config: SglangConfig, version: str | None, weights_bytes: int) -> Iterator[Uncounted]:
    shape, device = config.shape, config.device
    if config.backend in ("dsa", "dsv4") and 0 < generation(device) < HOPPER:
        yield Uncounted(device.name, "sparse attention on a card before Hopper, which may lack its kernels")
    if has_misfitting_windows(config):
        purpose = "window layers in a pool that is made for other heads, which may stop SGLang"
        yield Uncounted("--disable-hybrid-swa-memory", purpose)
    has_fp4_experts = shape.quantization and shape.quantization.method == "deepseek_v4_fp8"
    if has_fp4_experts and not device.is_rocm and (numbered(version) or LATEST).lower() == LATEST:
        purpose = f"how builds other than {config.release} store these 4-bit experts"
        yield Uncounted("no version is named", purpose, int(weights_bytes * _OTHER_BUILD_SHARE))


def _of_adapters(config: SglangConfig) -> Iterator[Uncounted]:
    """SGLang reads from the adapters what the command leaves out. All modules are counted then."""
    layers, rank = range(len(config.shape.layers)), config.settings.max_lora_rank
    if rank is None:
        takes_bytes = lora_bytes(config, _HIGHEST_USUAL_RANK, layers)
        yield Uncounted("--lora-paths without --max-lora-rank", "slots of the adapters' own rank", takes_bytes)
    elif config.options.lora_modules is None:
        purpose = "that adapters may leave modules alone"
        yield Uncounted("--lora-paths without --lora-target-modules", purpose, 0, lora_bytes(config, rank, layers))
