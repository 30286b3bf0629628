"""The bytes that a token takes in one layer, in each format that vLLM can keep the cache in."""

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Attention, LatentAttention, TokenMixer
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.capacity.shape import ModelShape

NVFP4 = ("nvfp4", "nvfp4_4over6")
_NVFP4_GROUP = 16
_DEEPSEEKS, _FP8_GROUP = "fp8_ds_mla", 128
# A key and a value each have a float32 scale.
_BITS_PER_TOKEN_HEAD = {"int4_per_token_head": 4, "int8_per_token_head": 8, "fp8_per_token_head": 8}
PER_TOKEN_HEAD = tuple(_BITS_PER_TOKEN_HEAD)
# Of a key and of a value.
_TURBOQUANT_BITS = {
    "turboquant_k8v4": (8, 4),
    "turboquant_4bit_nc": (4, 4),
    "turboquant_k3v4_nc": (3, 4),
    "turboquant_3bit_nc": (3, 3),
}
_PACKED = (*NVFP4, *PER_TOKEN_HEAD, *_TURBOQUANT_BITS)


def is_sized(cache_dtype: str, shape: ModelShape, stages: int) -> bool:
    """Any other format is taken for fp8, or as on one stage, which a check has to say."""
    # Each stage picks its own block size, by whether it begins with a layer that is not packed.
    if stages > 1 and unpacked_end_layers(cache_dtype, shape):
        return False
    if cache_dtype == _DEEPSEEKS:
        return shape.is_sparse and (shape.has_latent or shape.has_compression)
    return cache_dtype in DTYPE_BYTES or (cache_dtype in _PACKED and not (shape.has_latent or shape.is_sparse))


def unpacked_end_layers(cache_dtype: str, shape: ModelShape) -> int:
    """So many layers at each end of the model keep its own type."""
    return 2 if cache_dtype in _TURBOQUANT_BITS and not shape.has_state else 0


def token_bytes(mixer: TokenMixer, tp: int, cache_dtype: str) -> int:
    """With the key of the layer's indexer, which shares its blocks."""
    if isinstance(mixer, LatentAttention) and cache_dtype == _DEEPSEEKS:
        scale_bytes = mixer.kv_rank // _FP8_GROUP * DTYPE_BYTES["float32"]
        return mixer.kv_rank + scale_bytes + 2 * mixer.rope_dim + index_bytes(mixer)
    if isinstance(mixer, Attention) and cache_dtype in _PACKED:
        return mixer.rank_kv_heads(tp) * _packed_head_bytes(mixer.head_dim, cache_dtype)
    return mixer.token_elements(tp) * DTYPE_BYTES.get(cache_dtype, DTYPE_BYTES["fp8"]) + index_bytes(mixer)


def index_bytes(mixer: TokenMixer) -> int:
    """Whatever the cache's format, MiniMax's keys have 16 bits, and DeepSeek's are scaled fp8."""
    if mixer.indexer is None:
        return 0
    dim = mixer.indexer.head_dim
    return 2 * dim if isinstance(mixer, Attention) else dim + ceil_div(dim, _FP8_GROUP) * DTYPE_BYTES["float32"]


def _packed_head_bytes(head_dim: int, cache_dtype: str) -> int:
    """A key and a value."""
    if cache_dtype in NVFP4:
        return 2 * (head_dim // 2 + head_dim // _NVFP4_GROUP)
    if bits := _BITS_PER_TOKEN_HEAD.get(cache_dtype):
        return 2 * (head_dim * bits // 8 + DTYPE_BYTES["float32"])
    key_bits, value_bits = _TURBOQUANT_BITS[cache_dtype]
    # A rotated key has a norm, and a value a scale and a zero point, each of 2 bytes.
    key_bytes = head_dim if key_bits == 8 else ceil_div(head_dim * key_bits, 8) + 2
    return round_up(key_bytes + ceil_div(head_dim * value_bits, 8) + 4, 2)
