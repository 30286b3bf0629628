"""The second pool, in which SGLang keeps the layers that attend to a window."""

from kvdash_inference.capacity.layers import Attention
from kvdash_inference.engines.sglang.config import SglangConfig

WINDOW_RATIO = 0.8

# It frees what has left the window only once in so many steps.
_EVICTION_STEPS = 128
_LISTED_FAMILIES = ("gpt_oss", "llama4_text", "mimo_v2_flash", "gemma4_text")


def has_window_pool(config: SglangConfig) -> bool:
    """Without one, window layers keep every token, as the others do."""
    shape, release = config.shape, config.release
    kinds = {bool(mixer.window_tokens) for mixer in shape.mixers if isinstance(mixer, Attention)}
    if len(kinds) < 2 or config.settings.disable_hybrid_kv_cache_manager:
        return False
    if shape.family in _LISTED_FAMILIES:
        is_lacking = config.backend == "trtllm_mha" and not release.splits_window_pool_on_blackwell
        return release.splits_window_pool and not is_lacking
    is_ruled_out = config.backend == "aiter" or (config.backend, shape.family) == ("fa3", "gemma3_text")
    return release.splits_every_window_pool and not is_ruled_out


def has_misfitting_windows(config: SglangConfig) -> bool:
    """A single pool gives every layer the heads of the full ones, even where its own differ."""
    mixers = (mixer for mixer in config.shape.mixers if isinstance(mixer, Attention))
    sizes = {mixer.token_elements(config.attention_ranks) for mixer in mixers if not mixer.borrows_cache}
    return len(sizes) > 1 and not has_window_pool(config)


def request_tokens(config: SglangConfig, length: int) -> int:
    """The most that one request of that length holds in it while it decodes."""
    if not config.release.frees_window_in_prefill:
        return length
    return min(length, _held_tokens(config))


def running_tokens(config: SglangConfig, requests: int) -> int:
    """The most that so many requests hold in it, with the chunks of prefill that are under way."""
    chunks = 2 if config.overlaps_steps else 1
    return requests * _held_tokens(config) + chunks * config.chunk_tokens + config.settings.block_size


def _held_tokens(config: SglangConfig) -> int:
    shape, page = config.shape, config.settings.block_size
    # Most models' code counts the window without the token that looks at it.
    window_tokens = shape.window_tokens - (shape.family in ("gpt_oss", "gemma2", "gemma3_text", "gemma4_text"))
    ahead_tokens = max(1, 2 * config.draft_tokens) + page - 1
    return window_tokens + _EVICTION_STEPS * max(1, config.draft_tokens) + page + ahead_tokens
