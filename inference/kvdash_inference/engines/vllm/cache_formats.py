"""The bytes that a token takes in one layer, in each format that vLLM can keep the cache in."""

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Attention, TokenMixer
from kvdash_inference.capacity.rounding import ceil_div, round_up
from kvdash_inference.capacity.shape import ModelShape

NVFP4 = ("nvfp4", "nvfp4_4over6")
_NVFP4_GROUP = 16
# A key and a value each have a float32 scale.
_BITS_PER_TOKEN_HEAD = {"int4_per_token_head": 4, "int8_per_token_head": 8, "fp8_per_token_head": 8}
# Of a key and of a value.
_TURBOQUANT_BITS = {
    "turboquant_k8v4": (8, 4),
    "turboquant_4bit_nc": (4, 4),
    "turboquant_k3v4_nc": (3, 4),
    "turboquant_3bit_nc": (3, 3),
}
_PACKED = (*NVFP4, *_BITS_PER_TOKEN_HEAD, *_TURBOQUANT_BITS)


def is_sized(cache_dtype: str, shape: ModelShape, stages: int) -> bool:
    """Any other format is taken for fp8, or as on one stage, which a check has to say."""
    # Each stage picks its own block size, by whether it begins with a layer that is not packed.
    if stages > 1 and unpacked_end_layers(cache_dtype, shape):
        return False
    return cache_dtype in DTYPE_BYTES or (cache_dtype in _PACKED and not shape.has_latent)


def unpacked_end_layers(cache_dtype: str, shape: ModelShape) -> int:
    """So many layers at each end of the model keep its own type."""
    return 2 if cache_dtype in _TURBOQUANT_BITS and not shape.has_state else 0


def token_bytes(mixer: TokenMixer, tp: int, cache_dtype: str) -> int:
    if isinstance(mixer, Attention) and cache_dtype in _PACKED:
        return mixer.rank_kv_heads(tp) * _packed_head_bytes(mixer.head_dim, cache_dtype)
    return mixer.token_elements(tp) * DTYPE_BYTES.get(cache_dtype, DTYPE_BYTES["fp8"])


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
