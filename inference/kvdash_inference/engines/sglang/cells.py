"""What one token takes in SGLang's pools, which it calls a cell."""

from typing import NamedTuple

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import LatentAttention, TokenMixer
from kvdash_inference.engines.sglang.backends import BLACKWELL, HOPPER, generation
from kvdash_inference.engines.sglang.config import SglangConfig

# In 8 bits, so many values share a float32 scale.
_SCALE_GROUP = 128


class TokenCosts(NamedTuple):
    full_bytes: float
    """Of a token in the main pool."""
    window_bytes: float = 0
    """Of a token in the window layers' pool; 0 if there is none."""
    window_ratio: float = 0
    """That pool's tokens for each of the main pool's, unless it has a fixed size."""
    fixed_window_tokens: int = 0
    other_bytes: int = 0

    @property
    def cell_bytes(self) -> float:
        return self.full_bytes + self.window_ratio * self.window_bytes

    @property
    def fixed_bytes(self) -> float:
        return self.other_bytes + self.fixed_window_tokens * self.window_bytes


def scaled_fp8_bytes(elements: int) -> int:
    return elements + elements // _SCALE_GROUP * DTYPE_BYTES["float32"]


def token_bytes(config: SglangConfig, mixer: TokenMixer) -> int:
    """In one layer. A format that is not counted is taken for fp8."""
    element_bytes = DTYPE_BYTES.get(config.settings.kv_cache_dtype, 1)
    size_bytes = mixer.token_elements(config.attention_ranks) * element_bytes
    if not isinstance(mixer, LatentAttention):
        return size_bytes + (mixer.indexer.head_dim * _index_element_bytes(config) if mixer.indexer else 0)
    if mixer.top_tokens and element_bytes == 1 and _scales_sparse_latents(config):
        size_bytes = scaled_fp8_bytes(mixer.kv_rank) + mixer.rope_dim * DTYPE_BYTES["bfloat16"]
    return size_bytes + (scaled_fp8_bytes(mixer.indexer.head_dim) if mixer.indexer else 0)


def _index_element_bytes(config: SglangConfig) -> int:
    """MiniMax's index keeps the model's dtype, except beside an e4m3 cache on Hopper."""
    is_narrow = config.settings.kv_cache_dtype == "fp8" and generation(config.device) == HOPPER
    return 1 if is_narrow and config.release.narrows_index_on_hopper else DTYPE_BYTES[config.settings.dtype]


def _scales_sparse_latents(config: SglangConfig) -> bool:
    """FlashMLA reads scaled rows. The kernels of data-centre Blackwell and of ROCm read plain ones."""
    return not config.device.is_rocm and generation(config.device) != BLACKWELL
