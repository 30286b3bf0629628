"""What SGLang rejects before it looks at memory."""

from dataclasses import replace
from functools import lru_cache

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Experts
from kvdash_inference.capacity.parallel import Parallelism, require_divisible
from kvdash_inference.capacity.result import CANNOT_RUN_CODE, Notice
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.engines.sglang.options import SglangOptions, read_options
from kvdash_inference.engines.sglang.versions import SglangRelease
from kvdash_inference.errors import InputError

CHAIN_FLAGS = "--speculative-num-steps 3 --speculative-eagle-topk 1 --speculative-num-draft-tokens 4"

_OLDEST_CAPABILITY = (7, 5)
_CACHE_DTYPES = ("auto", "bfloat16", "fp8", "fp8_e5m2", "nvfp4")
# The only ones that can be loaded without their tower.
_LANGUAGE_ONLY = ("gemma4_text", "kimi_linear", "minimax_m3_vl_text")
# Their code has no pipeline stages, even in the newest release. Older ones lack them for more.
_WITHOUT_PIPELINE = (
    "cohere", "cohere2", "gemma", "gemma2", "gemma3_text", "gpt2", "granite", "lfm2", "llama4_text", "phi",
    "qwen3_next",
)  # fmt: skip
# No release has code for these, and that of Transformers cannot keep their state.
_WITHOUT_CODE = ("jamba", "bamba")


def cannot_run(request: FitRequest) -> Notice | None:
    shape, device, method = request.shape, request.device, request.settings.spec_method
    if shape.family in _WITHOUT_CODE:
        return Notice(CANNOT_RUN_CODE, f"SGLang has no code for the family {shape.family}.", "error")
    if device.is_rocm and shape.quantization and shape.quantization.method in ("modelopt", "nvfp4"):
        return Notice(CANNOT_RUN_CODE, "On ROCm, SGLang cannot load a checkpoint of NVIDIA's ModelOpt.", "error")
    # It checks this before it reads NEXTN as EAGLE, and before it fills in its defaults.
    if shape.has_compression and method not in (None, "dspark") and not _asks_for_eagle_chain(request):
        message = f"SGLang runs this model's heads only as a chain. Give --speculative-algorithm EAGLE {CHAIN_FLAGS}."
        return Notice(CANNOT_RUN_CODE, message, "error")
    return None


def _asks_for_eagle_chain(request: FitRequest) -> bool:
    asked, branches = request.settings, read_options(request.flags).draft_branches
    return asked.spec_method in ("mtp", "eagle") and bool(asked.spec_tokens) and branches in (None, 1)


def reject_invalid(
    request: FitRequest, parallelism: Parallelism, options: SglangOptions, release: SglangRelease
) -> None:
    shape, asked, device = request.shape, request.settings, request.device
    if device.is_cpu:
        raise InputError("kvdash sizes SGLang on GPUs only. Name a card.", field="hardware.gpu")
    if device.capability and device.capability < _OLDEST_CAPABILITY:
        message = f"SGLang needs capability 7.5 or more, and {device.name} has {device.capability_name}."
        raise InputError(message, field="hardware.gpu")
    _reject_settings(asked, shape)
    _reject_sizes(shape, parallelism, options.expert_ranks or 1)
    _reject_options(options, parallelism, release)
    if asked.spec_method:
        _reject_speculation(asked, shape, parallelism, release)
        _reject_drafts(request, options)


def _reject_settings(asked: Settings, shape: ModelShape) -> None:
    if asked.num_gpu_blocks_override:
        message = "SGLang counts its pool in tokens. Give --max-total-tokens in place of num_gpu_blocks_override."
        raise InputError(message, field="num_gpu_blocks_override")
    cache = asked.cache_format or "auto"
    if cache not in _CACHE_DTYPES:
        way_out = "Leave it out, and the cache takes the model's dtype"
        way_out = way_out if cache in DTYPE_BYTES else "Use fp8"
        raise InputError(f"SGLang has no kv_cache_dtype {cache}. {way_out}.", field="kv_cache_dtype")
    if cache == "fp8_e5m2" and (shape.has_compression or (shape.has_latent and shape.is_sparse)):
        raise InputError("SGLang keeps this model's cache in fp8_e4m3, not fp8_e5m2.", field="kv_cache_dtype")
    if asked.language_model_only and shape.tower and shape.family not in _LANGUAGE_ONLY:
        raise InputError("SGLang cannot load this model without its vision tower.", field="language_model_only")


@lru_cache(maxsize=2048)
def _reject_sizes(shape: ModelShape, parallelism: Parallelism, expert_ranks: int) -> None:
    tp, groups = parallelism.tensor, parallelism.attention_data
    if groups > 1 and parallelism.data > 1:
        message = "SGLang runs whole copies (--dp-size) or data-parallel attention, but not both."
        raise InputError(message, field="attention_data_parallel_size")
    if parallelism.pipeline > 1 and shape.family in _WITHOUT_PIPELINE:
        raise InputError("SGLang cannot split this model into pipeline stages.", field="pipeline_parallel_size")
    for size, field in ((groups, "attention_data_parallel_size"), (expert_ranks, "flags")):
        if tp % size:
            name = "--ep-size" if field == "flags" else field
            raise InputError(f"{name} {size} does not divide tensor_parallel_size {tp}.", field=field)
    mixers = tuple(replace(layer, feed_forward=None) for layer in shape.layers)
    require_divisible(replace(shape, layers=mixers), Parallelism(tp // groups, parallelism.pipeline))
    expert_ranks = tp if parallelism.expert else expert_ranks
    for part in (layer.feed_forward for layer in shape.distinct_layers):
        if isinstance(part, Experts) and (part.count % expert_ranks or part.width % (tp // expert_ranks)):
            raise InputError(
                f"{part.count} experts of {part.width:,} channels cannot be split evenly over {tp} "
                f"devices with --ep-size {expert_ranks}.",
                field="tensor_parallel_size",
            )


def _reject_options(options: SglangOptions, parallelism: Parallelism, release: SglangRelease) -> None:
    if (options.window_ratio or 0) > 1 and release.limits_window_ratio:
        raise InputError(f"--swa-full-tokens-ratio must be at most 1, not {options.window_ratio:g}.", field="flags")
    if options.splits_head_as_attention and parallelism.data > 1:
        raise InputError("--enable-dp-lm-head needs data-parallel attention, not whole copies.", field="flags")
    if (options.lora_modules or frozenset()) > {"all"}:
        raise InputError("--lora-target-modules takes all, or modules' names, but not both.", field="flags")


def _reject_speculation(asked: Settings, shape: ModelShape, parallelism: Parallelism, release: SglangRelease) -> None:
    method = asked.spec_method
    if parallelism.pipeline > 1:
        raise InputError("SGLang does not speculate in a pipeline.", field="pipeline_parallel_size")
    if method in ("ngram", "draft_model") and parallelism.attention_data > 1:
        message = f"SGLang does not speculate by {method} under data-parallel attention."
        raise InputError(message, field="spec_method")
    takes_lora = method == "ngram" or (release.takes_lora_with_heads and method != "draft_model")
    if asked.enable_lora and release.stops_lora_with_drafts and not takes_lora:
        raise InputError(f"SGLang {release} does not speculate by {method} with LoRA adapters.", field="spec_method")


def _reject_drafts(request: FitRequest, options: SglangOptions) -> None:
    asked, shape, method = request.settings, request.shape, request.settings.spec_method
    uses_heads = method in ("mtp", "eagle", "nextn")
    uses_model = method in ("eagle3", "draft_model")
    has_steps = asked.spec_tokens or any(flag.name == "speculative_adaptive" for flag in request.flags)
    if (uses_heads or uses_model) and (options.draft_branches or options.draft_tokens) and not has_steps:
        message = "SGLang takes the branches or the tokens of a draft only with its --speculative-num-steps."
        raise InputError(message, field="spec_tokens")
    if (uses_model or (uses_heads and not shape.mtp_layers)) and not asked.spec_model:
        message = "This model has no heads of its own for that. Name the draft in --speculative-draft-model-path."
        raise InputError(message, field="spec_model")
