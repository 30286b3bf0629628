"""Settings that vLLM rejects before it looks at memory, whatever the card."""

from kvdash_inference.capacity.drafting import Drafter
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.layers import Attention, Experts
from kvdash_inference.capacity.parallel import tensor_parallel_obstacle
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.engines.vllm.options import Options
from kvdash_inference.errors import InputError

_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)


def require_accepted(
    shape: ModelShape, settings: EngineSettings, options: Options, drafter: Drafter | None, limit: int
) -> None:
    _require_batches(settings, limit)
    _require_heads(shape, settings)
    if settings.decode_context_parallel_size:
        _require_context_split(shape, settings.tensor_parallel_size, settings.decode_context_parallel_size)
    if settings.enable_lora:
        _require_lora(settings, options)
    if options.balances_experts or options.redundant_experts:
        _require_balancing(shape, settings, options)
    if drafter and drafter.shape is not shape:
        _require_draft(shape, drafter, settings)
    if settings.disable_hybrid_kv_cache_manager and shape.has_state:
        message = "vLLM cannot keep recurrent state without its hybrid cache manager."
        name = "disable_hybrid_kv_cache_manager"
        raise InputError(f"{message} Leave {name} out.", field=name)


def _require_batches(settings: EngineSettings, limit: int) -> None:
    step_tokens = settings.max_num_batched_tokens
    if step_tokens < settings.max_num_seqs:
        raise InputError(
            f"vLLM needs max_num_batched_tokens ({step_tokens:,}) to be at least max_num_seqs "
            f"({settings.max_num_seqs:,}). Raise the one or lower the other.",
            field="max_num_batched_tokens",
        )
    if not settings.enable_chunked_prefill and step_tokens < min(settings.max_model_len, limit):
        raise InputError(
            f"Without chunked prefill vLLM needs max_num_batched_tokens ({step_tokens:,}) to be "
            f"at least max_model_len ({settings.max_model_len:,}). Raise it, leave it out, or "
            "turn chunked prefill on.",
            field="max_num_batched_tokens",
        )


def _require_heads(shape: ModelShape, settings: EngineSettings) -> None:
    for mixer in shape.mixers:
        if (
            isinstance(mixer, Attention)
            and shape.family == "gpt_oss"
            and settings.tensor_parallel_size > mixer.kv_heads
        ):
            raise InputError(
                f"vLLM cannot copy this model's {mixer.kv_heads} KV heads to "
                f"{settings.tensor_parallel_size} ranks. Lower tensor_parallel_size to "
                f"{mixer.kv_heads}, and add pipeline stages.",
                field="tensor_parallel_size",
            )


def _require_context_split(shape: ModelShape, tp: int, size: int) -> None:
    """Ranks can share out a request's tokens only where they would otherwise cache the same."""
    name = "decode_context_parallel_size"
    if tp % size:
        raise InputError(f"{name} {size} does not divide tensor_parallel_size {tp}.", field=name)
    if any(mixer.kind in ("sliding", "compressed") for mixer in shape.mixers):
        message = f"vLLM has no context parallelism for sliding-window layers. Leave {name} out."
        raise InputError(message, field=name)
    for mixer in (mixer for mixer in shape.mixers if isinstance(mixer, Attention)):
        if size > (copies := max(1, tp // mixer.kv_heads)):
            raise InputError(
                f"With {mixer.kv_heads} KV heads and tensor_parallel_size {tp}, {name} can be at "
                f"most {copies}, the number of ranks that hold the same head.",
                field=name,
            )
        if (queries := mixer.heads // mixer.kv_heads) % size:
            message = f"{name} {size} does not divide the {queries} attention heads of each KV head."
            raise InputError(message, field=name)


def _require_lora(settings: EngineSettings, options: Options) -> None:
    if settings.max_lora_rank not in _LORA_RANKS:
        ranks = ", ".join(map(str, _LORA_RANKS))
        message = f"vLLM takes a max_lora_rank of {ranks}, not {settings.max_lora_rank}."
        raise InputError(message, field="max_lora_rank")
    if options.host_loras is not None and options.host_loras < (settings.max_loras or 0):
        message = f"vLLM needs --max-cpu-loras to be at least max_loras ({settings.max_loras:,})."
        raise InputError(f"{message} Raise it, or leave it out.", field="max_loras")
    if options.balances_experts:
        raise InputError("vLLM cannot combine --enable-eplb with LoRA. Leave one out.", field="enable_lora")
    verified_tokens = settings.max_num_seqs * (1 + (settings.spec_tokens or 0))
    if verified_tokens > settings.max_num_batched_tokens:
        raise InputError(
            "With LoRA and speculation, vLLM needs max_num_batched_tokens to be at least "
            f"{verified_tokens:,}: every sequence and its drafts. Raise it, or lower max_num_seqs.",
            field="max_num_batched_tokens",
        )
    if options.shards_loras and settings.enable_expert_parallel:
        message = "vLLM cannot combine --fully-sharded-loras with enable_expert_parallel."
        raise InputError(f"{message} Leave one out.", field="enable_expert_parallel")


def _require_balancing(shape: ModelShape, settings: EngineSettings, options: Options) -> None:
    ranks = settings.parallelism.expert_ranks
    if not options.balances_experts:
        raise InputError("vLLM takes redundant experts only with --enable-eplb.", field="flags")
    if not settings.enable_expert_parallel or ranks == 1:
        message = "vLLM's --enable-eplb needs enable_expert_parallel, and several devices that share the experts."
        raise InputError(message, field="enable_expert_parallel")
    if shape.family == "gpt_oss" and shape.quantization:
        raise InputError("vLLM cannot balance the MXFP4 experts of gpt-oss. Leave --enable-eplb out.", field="flags")
    for layer in shape.distinct_layers:
        if isinstance(part := layer.feed_forward, Experts) and (part.count + options.redundant_experts) % ranks:
            raise InputError(
                f"With --enable-eplb, the {ranks} ranks must divide the model's {part.count} experts and the "
                f"{options.redundant_experts} redundant ones. Set num_redundant_experts to {-part.count % ranks}.",
                field="flags",
            )


def _require_draft(shape: ModelShape, drafter: Drafter, settings: EngineSettings) -> None:
    tp, draft = settings.tensor_parallel_size, drafter.shape
    if drafter.method == "draft_model" and draft.vocab_size != shape.vocab_size:
        raise InputError(
            f"vLLM needs a draft model with the model's own vocabulary of {shape.vocab_size:,} "
            f"tokens, and {settings.spec_model} has {draft.vocab_size:,}.",
            field="spec_model",
        )
    if obstacle := tensor_parallel_obstacle(draft, tp):
        message = f"tensor_parallel_size {tp} does not divide the draft model's {obstacle}."
        raise InputError(message, field="tensor_parallel_size")
