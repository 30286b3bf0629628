"""A hybrid model's recurrent state in vLLM: its size, the block that holds it, and its copies."""

from math import lcm

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import DeltaNet, Mamba1, Mamba2, ShortConv, StateMixer, TokenMixer
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.engines.vllm.backends import HOPPER, KERNEL_BLOCK_TOKENS
from kvdash_inference.engines.vllm.cache_formats import token_bytes
from kvdash_inference.engines.vllm.config import VllmConfig
from kvdash_inference.errors import InputError

_DELTA_NET_CHECKPOINT_TOKENS = 64
_LATENT_STEP_TOKENS = 128
# Old releases cached a state for each chunk of the scan. These are the default chunk sizes.
_SCAN_CHUNK_TOKENS = {"mamba2": 256, "mamba1": 2048}


def hybrid_block_size(config: VllmConfig) -> int:
    """Raised until one attention page holds one state."""
    block_size, page_token_bytes = config.settings.block_size, _page_token_bytes(config)
    for mixer in config.shape.mixers:
        if isinstance(mixer, StateMixer):
            is_aligned = config.release.aligns_state_to_block_size
            step = config.settings.block_size if is_aligned else KERNEL_BLOCK_TOKENS
            if config.shape.has_latent and config.release.aligns_latent_hybrids:
                step = max(step, _LATENT_STEP_TOKENS)
            if caches_every_state(config, mixer):
                step = lcm(step, _SCAN_CHUNK_TOKENS[mixer.kind])
            elif isinstance(mixer, DeltaNet) and _checkpoints(config, mixer):
                step = lcm(step, _DELTA_NET_CHECKPOINT_TOKENS)
            state_tokens = ceil_div(_state_bytes(config, mixer), page_token_bytes)
            block_size = max(block_size, round_up(state_tokens, step))
            _require_room_in_step(config, mixer, block_size)
    return block_size


def state_blocks(config: VllmConfig, mixer: StateMixer) -> int:
    """For each group and request. Each drafted token needs a state to fall back to."""
    drafted = config.settings.spec_tokens or 0
    if not config.settings.enable_prefix_caching:
        return 1 + drafted
    return drafted if caches_every_state(config, mixer) else 2 + _checkpoints(config, mixer) + drafted


def holds_decode_state(config: VllmConfig, attention_tokens: int, state_tokens: int) -> bool:
    """Whether a group takes one more block, as context parallelism stretches the attention's."""
    settings = config.settings
    is_stretched = attention_tokens * (settings.decode_context_parallel_size or 1) > state_tokens
    return config.release.holds_decode_state and settings.enable_prefix_caching and is_stretched


def caches_every_state(config: VllmConfig, mixer: StateMixer) -> bool:
    """Then a group also takes a block for each block of tokens."""
    old_mode = config.settings.enable_prefix_caching and not config.release.caches_hybrid_prefixes
    return old_mode and isinstance(mixer, Mamba1 | Mamba2)


def _page_token_bytes(config: VllmConfig) -> int:
    """What a token takes in the attention page that a state is padded to."""
    tp, cache_dtype = config.settings.tensor_parallel_size, config.settings.kv_cache_dtype
    sizes = [token_bytes(mixer, tp, cache_dtype) for mixer in config.shape.mixers if isinstance(mixer, TokenMixer)]
    if not sizes:
        message = "kvdash does not know how vLLM pages a model with no attention layer."
        raise InputError(message, field="model")
    if config.drafter and config.release.aligns_state_to_draft:
        drafts = (each for each in config.drafter.shape.mixers if isinstance(each, TokenMixer))
        if (draft_bytes := max((token_bytes(each, tp, cache_dtype) for each in drafts), default=0)) > max(sizes):
            return lcm(max(sizes), draft_bytes)
    return max(sizes)


def _require_room_in_step(config: VllmConfig, mixer: StateMixer, block_size: int) -> None:
    step_tokens = config.settings.max_num_batched_tokens
    is_aligned = config.settings.enable_prefix_caching and not caches_every_state(config, mixer)
    if is_aligned and block_size > step_tokens and config.release.needs_a_block_per_step:
        raise InputError(
            f"With prefix caching, vLLM {config.release} needs max_num_batched_tokens "
            f"({step_tokens:,}) to be at least this model's block of {block_size:,} tokens. Raise "
            "it, or turn prefix caching off.",
            field="max_num_batched_tokens",
        )


def _state_bytes(config: VllmConfig, mixer: StateMixer) -> int:
    settings, shape = config.settings, config.shape
    tp, drafted = settings.tensor_parallel_size, settings.spec_tokens or 0
    conv_dtype = _first_named(config.options.conv_state_dtype, settings.dtype)
    usual_dtype = "float32" if shape.family in ("nemotron_h", "kimi_linear") else None
    recurrent_dtype = _first_named(settings.mamba_ssm_cache_dtype, shape.state_dtype, usual_dtype, conv_dtype)
    # The convolution keeps a further column for each drafted token.
    columns = mixer.conv_kernel - 1
    conv_elements = mixer.conv_elements(tp) * (columns + drafted) // max(1, columns)
    return conv_elements * DTYPE_BYTES[conv_dtype] + mixer.recurrent_elements(tp) * DTYPE_BYTES[recurrent_dtype]


def _first_named(*dtypes: str | None) -> str:
    return next(dtype for dtype in dtypes if dtype and dtype != "auto")


def _checkpoints(config: VllmConfig, mixer: StateMixer) -> bool:
    release = config.release
    if not config.settings.enable_prefix_caching:
        return False
    if isinstance(mixer, Mamba2):
        return release.checkpoints_mamba
    if release.checkpoints_all_state:
        return isinstance(mixer, DeltaNet | ShortConv)
    # A delta net's first checkpoints came from FlashInfer's prefill kernel, which older cards lack.
    if not isinstance(mixer, DeltaNet) or config.generation < HOPPER:
        return False
    return release.checkpoints_kimis_state if mixer.decay_rank else release.checkpoints_delta_nets
