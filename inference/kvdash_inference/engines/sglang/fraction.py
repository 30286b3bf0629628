"""SGLang's default for `--mem-fraction-static`, and the chunk and graphs that it follows from.

It profiles nothing. It reserves so many MiB for activations and graphs by rule of thumb, and the
fraction is the rest of the card as the driver reports it.
"""

from functools import lru_cache
from typing import NamedTuple

from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.sglang.options import SglangOptions
from kvdash_inference.engines.sglang.versions import SglangRelease
from kvdash_inference.hardware.catalogue import driver_total_mib
from kvdash_inference.hardware.device import Device

MIB_PER_DECODE_GRAPH_ROW, MIB_PER_PREFILL_GRAPH = 2, 8

_MIB_PER_GIB = 1024
# Prefill graphs are captured in steps of so many tokens, up to each size.
_PREFILL_GRAPH_STEPS = ((32, 4), (256, 16), (512, 32), (1024, 64), (4096, 256), (2**40, 512))
# Their towers are loaded, but take no images unless `--enable-multimodal` is given.
_TEXT_ONLY_BY_DEFAULT = ("gemma3_text", "llama4_text")
_LOWEST_FRACTION = 0.001


class DefaultInputs(NamedTuple):
    """What the defaults depend on."""

    shape: ModelShape
    device: Device
    release: SglangRelease
    settings: EngineSettings
    options: SglangOptions
    backend: str
    max_running_requests: int | None


class Graphs(NamedTuple):
    largest_decode: int
    """In requests. It enters the default fraction even where nothing is captured."""
    captures_decode: bool
    prefill_tokens: int
    """Of the largest prefill graph; 0 if none is captured."""

    @property
    def prefill_count(self) -> int:
        count, start = 0, 0
        for stop, step in _PREFILL_GRAPH_STEPS:
            count += max(0, min(stop, self.prefill_tokens) - start) // step
            start = stop
        return count


def takes_images(shape: ModelShape, settings: EngineSettings, options: SglangOptions) -> bool:
    is_on = options.is_multimodal or shape.family not in _TEXT_ONLY_BY_DEFAULT
    return bool(shape.tower) and is_on and not settings.language_model_only


def default_chunk(device: Device, release: SglangRelease) -> int:
    card_gib = driver_total_mib(device) / _MIB_PER_GIB
    if card_gib < (20 if release.doubles_small_chunks else 35):
        return 2048
    if card_gib < 60 and release.reserves_by_batch:
        return 4096
    return 8192 if card_gib < 160 else 16384


def default_graphs(inputs: DefaultInputs) -> Graphs:
    settings, options = inputs.settings, inputs.options
    captures_decode = options.decode_graphs and not settings.enforce_eager and options.role != "prefill"
    captures_prefill = options.prefill_graphs
    if captures_prefill is None:
        captures_prefill = _graphs_prefills(inputs)
    return Graphs(
        options.largest_decode_graph or _largest_decode_graph(inputs),
        captures_decode,
        _largest_prefill_graph(inputs) if captures_prefill and options.role != "decode" else 0,
    )


def default_fraction(inputs: DefaultInputs, graphs: Graphs) -> float:
    card_mib = driver_total_mib(inputs.device)
    by_batch = inputs.release.reserves_by_batch
    reserved_mib = _reserved_mib(inputs, graphs) if by_batch else _reserved_by_card_mib(inputs)
    share = round((card_mib - reserved_mib - _draft_mib(inputs)) / card_mib, 3)
    if takes_images(inputs.shape, inputs.settings, inputs.options) and inputs.options.role != "decode":
        share *= _tower_share(inputs.shape)
    return max(share, _LOWEST_FRACTION)


def _largest_decode_graph(inputs: DefaultInputs) -> int:
    release, requests = inputs.release, inputs.max_running_requests
    parallelism = inputs.settings.parallelism
    if requests and release.is_first_major:
        return max(1, requests // parallelism.attention_data)
    card_gib, is_wide = driver_total_mib(inputs.device) / _MIB_PER_GIB, parallelism.tensor >= 4
    if card_gib < 20:
        largest = 8
    elif card_gib >= 60:
        largest = 512 if is_wide or card_gib >= 160 else 256
    elif card_gib < 35 and not release.doubles_small_chunks:
        largest = 80 if is_wide else 24
    else:
        largest = 160 if is_wide else 128 if release.is_first_major else 48 if card_gib < 35 else 32
    return min(largest, requests) if requests and release.graphs_follow_requests else largest


def _graphs_prefills(inputs: DefaultInputs) -> bool:
    shape, release, settings = inputs.shape, inputs.release, inputs.settings
    parallelism = settings.parallelism
    if not release.has_prefill_graphs or inputs.device.is_rocm or parallelism.pipeline > 1:
        return False
    if not settings.enable_chunked_prefill or shape.has_compression:
        return False
    if settings.enforce_eager and release.graphs_follow_eager:
        return False
    has_images = takes_images(shape, settings, inputs.options)
    if release.graphs_most_prefills:
        is_lacking = shape.has_latent and shape.has_state  # Kimi's delta attention
        if release.is_first_major:
            is_lacking |= has_images and shape.family == "mistral"
            is_lacking |= inputs.backend == "trtllm_mla" and shape.architecture == "DeepseekV3ForCausalLM"
        else:
            is_lacking |= has_images and not (shape.has_state or shape.has_latent)
            is_lacking |= shape.has_latent and not (shape.is_sparse or release.graphs_latent_prefills)
        return not is_lacking
    is_plain = not (has_images or settings.enable_lora or settings.cpu_offload_gb)
    is_plain &= release.graphs_sparse_prefills or not shape.is_sparse
    is_plain &= parallelism.attention_data == 1 and inputs.options.all_to_all == "none"
    if release.has_breakable_graphs:
        return is_plain and not shape.has_latent
    return is_plain and not settings.spec_method and shape.family != "qwen3_next"


def _largest_prefill_graph(inputs: DefaultInputs) -> int:
    if inputs.options.largest_prefill_graph:
        return inputs.options.largest_prefill_graph
    settings, release = inputs.settings, inputs.release
    tokens = settings.max_num_batched_tokens
    if release.is_first_major:
        tokens //= settings.parallelism.attention_data
    if inputs.shape.has_latent:
        tokens = min(tokens, 8192 if release.graphs_long_latent_prefills else 2048)
    return min(tokens, inputs.options.max_total_tokens or tokens)


def _reserved_mib(inputs: DefaultInputs, graphs: Graphs) -> float:
    release, options, parallelism = inputs.release, inputs.options, inputs.settings.parallelism
    role = options.role if release.reserves_by_role else "null"
    tokens = inputs.settings.max_num_batched_tokens
    if role == "decode":
        tokens = (inputs.max_running_requests or graphs.largest_decode) * (options.draft_tokens or 1)
    reserved_mib = 512 + 1.5 * max(tokens, 2048) + 128 * parallelism.tensor * parallelism.pipeline
    if graphs.captures_decode or not release.reserves_by_role:
        reserved_mib += MIB_PER_DECODE_GRAPH_ROW * graphs.largest_decode
    if parallelism.attention_data > 1 and role != "prefill":
        padding_mib = 4.5 if graphs.largest_decode > 300 else 3
        reserved_mib += padding_mib * graphs.largest_decode * parallelism.attention_data
    uses_deepep = options.all_to_all == "deepep" and release.reserves_by_role
    if graphs.prefill_tokens:
        reserved_mib += 1536 if inputs.shape.has_latent else MIB_PER_PREFILL_GRAPH * graphs.prefill_count
        reserved_mib += _MIB_PER_GIB * uses_deepep
    if driver_total_mib(inputs.device) > 60 * _MIB_PER_GIB:
        reserved_mib = max(reserved_mib, 10 * _MIB_PER_GIB)
    return reserved_mib + 2 * _MIB_PER_GIB * (uses_deepep and graphs.captures_decode)


def _reserved_by_card_mib(inputs: DefaultInputs) -> float:
    parallelism = inputs.settings.parallelism
    card_gib, ranks = driver_total_mib(inputs.device) / _MIB_PER_GIB, parallelism.tensor * parallelism.pipeline
    if card_gib < 35:
        reserved_gib = 2.8 + ranks / 10
    elif card_gib < 160:
        reserved_gib = (9.5 if card_gib < 90 else 12) + ranks / 2
    else:
        reserved_gib = 32
    return (reserved_gib + 4 * (parallelism.attention_data > 1)) * _MIB_PER_GIB


def _draft_mib(inputs: DefaultInputs) -> int:
    method, release = inputs.settings.spec_method, inputs.release
    if method in (None, "ngram") or not release.reserves_for_drafts:
        return 0
    return (6 if method == "draft_model" else 4 if release.has_prefill_graphs else 2) * _MIB_PER_GIB


@lru_cache(maxsize=256)
def _tower_share(shape: ModelShape) -> float:
    """It cuts 5%, and a tenth more for each further ViT-L/14 of the tower's size.

    It reads the size by two keys, and takes ViT-L/14's figure for a key that a config lacks.
    """
    tower = shape.tower
    if tower is None or shape.family == "minimax_m3_vl_text":
        return 0.95
    layers = 24 if shape.family.startswith("qwen") else tower.layers
    size = layers * tower.hidden_size**2 / (24 * 1024**2)
    return 0.95 * max(0.8, min(1.05, 1 - 0.1 * (size - 1)))
