"""What SGLang's kernels ask of a card, of a model's split and of the cache."""

from collections.abc import Iterator

from kvdash_inference.capacity.layers import Experts, Mlp
from kvdash_inference.engines.sglang.backends import BLACKWELL, HOPPER, REFUSED_BY_FAMILY, generation
from kvdash_inference.engines.sglang.config import SglangConfig
from kvdash_inference.engines.sglang.rejections import CHAIN_FLAGS
from kvdash_inference.engines.sglang.state import can_track_state, state_strategy
from kvdash_inference.errors import InputError

_AMPERE, _ADA = (8, 0), (8, 9)
_OLDEST_CARD_BY_METHOD = {"fp8": _AMPERE, "deepseek_v4_fp8": _AMPERE, "mxfp4": _AMPERE, "modelopt": _ADA}
_MXFP4_TARGET = "gfx95"
_FP8_BLOCK = 128
# Of NVIDIA's cards. AMD's are of generation 0.
_GENERATIONS_BY_BACKEND = {
    "aiter": range(1),
    "flashinfer": range(1, 100),
    "fa3": range(8, BLACKWELL),
    **dict.fromkeys(("fa4", "flashmla", "trtllm_mha"), range(HOPPER, 100)),
    **dict.fromkeys(("trtllm_mla", "cutlass_mla", "cutedsl_mla"), range(BLACKWELL, 100)),
}


def require_kernels(config: SglangConfig) -> None:
    _require_format(config)
    _require_whole_blocks(config)
    _require_backend(config)
    _require_whole_pages(config)
    _require_backend_for_trees(config)
    _require_state_strategy(config)
    _require_slots_for_drafts(config)


def _require_format(config: SglangConfig) -> None:
    device, stored = config.device, config.shape.quantization
    method = stored.method if stored else config.settings.quantization or ""
    oldest = (_OLDEST_CARD_BY_METHOD | {"nvfp4": config.release.oldest_card_for_nvfp4}).get(method)
    if oldest and device.capability and device.capability < oldest:
        raise InputError(
            f"SGLang {config.release} needs capability {oldest[0]}.{oldest[1]} or more for {method} weights, and "
            f"{device.name} has {device.capability_name}. Use a newer card or another checkpoint.",
            field="hardware.gpu",
        )
    if method == "mxfp4" and device.gfx_target and not device.gfx_target.startswith(_MXFP4_TARGET):
        raise InputError(
            f"On ROCm, SGLang loads mxfp4 weights only on CDNA 4, such as the MI355X, and not on {device.name}. "
            "Use a 16-bit checkpoint, or vLLM.",
            field="hardware.gpu",
        )


def _require_whole_blocks(config: SglangConfig) -> None:
    """A rank's part of a matrix must not cut a block of weights that share one scale."""
    if (scheme := config.shape.quantization) is None:
        return
    block = _FP8_BLOCK if scheme.method == "deepseek_v4_fp8" else scheme.group_rows or 1
    for name, channels, way_out in _split_matrices(config):
        if channels % block:
            raise InputError(
                f"SGLang stops, because each device would get {channels:,} channels of {name}, "
                f"and the checkpoint is quantised in blocks of {block}. {way_out}",
                field="tensor_parallel_size",
            )


def _split_matrices(config: SglangConfig) -> Iterator[tuple[str, int, str]]:
    """Each one's name, its channels on a rank, and how to keep it whole."""
    shape, tp = config.shape, config.parallelism.tensor
    fewer = "Lower --tp-size, and add pipeline stages."
    regroups = config.release.regroups_fp8_experts or config.device.is_rocm or shape.has_compression
    # Beside latent attention, the shared expert becomes one more of the routed ones.
    splits_shared = not (config.copies_shared_experts or shape.has_latent)
    for part in (layer.feed_forward for layer in shape.distinct_layers):
        if isinstance(part, Mlp) and not config.options.copies_dense_mlp:
            yield "an MLP", part.width // tp, fewer
        if isinstance(part, Experts) and not regroups:
            yield "an expert", part.width // config.expert_slices, f"Add --ep-size {tp}."
        if isinstance(part, Experts) and splits_shared:
            way_out = "Set SGLANG_SHARED_EXPERT_TP1=1." if shape.has_compression else fewer
            yield "the shared expert", part.shared_width // tp, way_out


def _require_backend(config: SglangConfig) -> None:
    device, asked = config.device, config.options.attention_backend
    generations = _GENERATIONS_BY_BACKEND.get(asked or "")
    lacks_card = generations and device.capability_name and generation(device) not in generations
    lacks_model = asked in REFUSED_BY_FAMILY.get(config.shape.family, ())
    if asked == config.backend and (lacks_card or lacks_model):
        where = f"on {device.name}" if lacks_card else "this model"
        message = f"SGLang's --attention-backend {asked} does not run {where}. Leave it out, and SGLang picks one."
        raise InputError(message, field="flags")
    if config.backend in ("trtllm_mla", "cutedsl_mla") and config.settings.kv_cache_dtype == "fp8_e5m2":
        message = f"SGLang's attention back end {config.backend} keeps no cache in fp8_e5m2. Use fp8_e4m3."
        raise InputError(message, field="kv_cache_dtype")


def _require_whole_pages(config: SglangConfig) -> None:
    settings = config.settings
    prefills_in_chunks = settings.enable_chunked_prefill and config.options.role != "decode"
    if prefills_in_chunks and config.chunk_tokens % settings.block_size:
        step_tokens = settings.block_size * config.parallelism.attention_data
        raise InputError(
            f"SGLang prefills whole pages, so --chunked-prefill-size {settings.max_num_batched_tokens} "
            f"must be a multiple of {step_tokens}.",
            field="max_num_batched_tokens",
        )


def _require_backend_for_trees(config: SglangConfig) -> None:
    is_ngram, page = config.settings.spec_method == "ngram", config.settings.block_size
    able = ("flashinfer",) if is_ngram else config.release.backends_for_paged_trees
    if config.draft_branches > 1 and page > 1 and config.backend not in able:
        chain = "--speculative-ngram-max-bfs-breadth 1" if is_ngram else CHAIN_FLAGS
        raise InputError(
            f"SGLang's attention back end {config.backend} cannot verify drafts with {config.draft_branches} "
            f"branches in pages of {page} tokens. Give {chain}.",
            field="spec_method",
        )


def _require_state_strategy(config: SglangConfig) -> None:
    release, settings, asked = config.release, config.settings, config.options.state_strategy
    is_checked = release.tracks_state_in_extra_slots if config.shape.has_state else release.stops_slots_without_state
    if not (is_checked and settings.enable_prefix_caching):
        return
    if asked.startswith("extra_buffer") and not can_track_state(config):
        raise InputError(f"SGLang has no {asked} for this model. Leave the strategy out.", field="flags")
    if config.shape.has_state and state_strategy(config) == "no_buffer":
        cause = "SGLang caches this model's state by no_buffer, which needs"
        if settings.block_size > 1 and not _overrides_page_size(config):
            raise InputError(f"{cause} --page-size 1, not {settings.block_size}.", field="block_size")
        if asked == "no_buffer" and settings.async_scheduling is not False:
            raise InputError(f"{cause} --disable-overlap-schedule.", field="async_scheduling")


def _overrides_page_size(config: SglangConfig) -> bool:
    """On Blackwell, it picks the pages of Qwen's hybrid models with their back end."""
    is_qwen = config.shape.family.startswith("qwen3")
    return is_qwen and generation(config.device) == BLACKWELL and not config.options.attention_backend


def _require_slots_for_drafts(config: SglangConfig) -> None:
    release, settings = config.release, config.settings
    is_needed = config.shape.has_state and settings.spec_method and settings.enable_prefix_caching
    has_them = release.tracks_state_in_extra_slots or config.options.state_strategy == "extra_buffer"
    if is_needed and release.stops_drafts_without_extra_slots and not (has_them or config.device.is_rocm):
        raise InputError(
            f"SGLang {release} cannot speculate with this model's state and its radix cache. Add "
            "--disable-radix-cache, or --mamba-scheduler-strategy extra_buffer with SGLANG_ENABLE_SPEC_V2=1.",
            field="spec_method",
        )
