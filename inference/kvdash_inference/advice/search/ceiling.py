"""The most tokens a second that memory bandwidth allows. Real engines stay below it."""

from functools import lru_cache

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import CompressedAttention, StateMixer, TokenMixer
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.weights import read_bytes_per_token
from kvdash_inference.hardware.device import Device


def user_ceiling_tokens_per_s(shape: ModelShape, device: Device, result: CheckResult, users: int) -> float | None:
    """For each of `users` with full contexts. A step reads the active weights and all caches."""
    if not device.bandwidth_gb_s:
        return None
    settings = result.settings
    tp, pp = result.parallelism.tensor, result.parallelism.pipeline
    weights_bytes = read_bytes_per_token(shape, tp, result.dtype, settings.get("quantization"))
    cache_elements = _cached_elements(shape, tp, result.asked_max_model_len)
    cache_bytes = cache_elements * DTYPE_BYTES[settings["kv_cache_dtype"]]
    cache_bytes += _state_elements(shape, tp) * DTYPE_BYTES[result.dtype]
    # Stages work on different users at once, but each token passes through all of them in turn.
    step_bytes = max((weights_bytes + users * cache_bytes) / pp, weights_bytes + cache_bytes)
    return device.bandwidth_gb_s * 1e9 / step_bytes


@lru_cache(maxsize=1024)
def _cached_elements(shape: ModelShape, tp: int, tokens: int) -> int:
    """What a token's attention reads on one rank. A chunked layer may read nothing."""
    mixers = (layer.mixer for layer in shape.layers if isinstance(layer.mixer, TokenMixer))
    return sum(_read_elements(mixer, tp, tokens) for mixer in mixers if mixer.kind != "chunked")


def _read_elements(mixer: TokenMixer, tp: int, tokens: int) -> int:
    """Under sparse attention an indexer reads all its keys, and attention the entries it picks."""
    in_window = min(tokens, mixer.window_tokens)
    entries = 0 if mixer.window_tokens else tokens
    if isinstance(mixer, CompressedAttention) and mixer.ratio:
        entries = tokens // mixer.ratio
    picked = min(entries, mixer.top_tokens or entries)
    # Index keys may have 8 bits where the cache has 16.
    index_elements = entries * mixer.indexer.head_dim // 2 if mixer.indexer else 0
    return (in_window + picked) * mixer.token_elements(tp) + index_elements


@lru_cache(maxsize=1024)
def _state_elements(shape: ModelShape, tp: int) -> int:
    mixers = (layer.mixer for layer in shape.layers if isinstance(layer.mixer, StateMixer))
    return sum(mixer.conv_elements(tp) + mixer.recurrent_elements(tp) for mixer in mixers)
