"""A layer's pages: what each of its caches takes of a block, and how many tokens that holds."""

from collections.abc import Iterator
from typing import NamedTuple

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import CompressedAttention, Mixer, TokenMixer
from kvdash_inference.capacity.rounding import round_up
from kvdash_inference.engines.vllm import cache_formats

# DeepSeek V4's kernels fix these, whatever `block_size` is.
_PAGE_ALIGNMENT_BYTES = 576
_WINDOW_BLOCK_TOKENS = 64
STATE_BLOCK_TOKENS = {4: 4, 128: 8}
_SCALE_BYTES = 8


class Page(NamedTuple):
    mixer: Mixer
    block_tokens: int
    size_bytes: int
    """0 for a state, until it is padded."""
    window_tokens: int
    stage: int = 0
    is_draft: bool = False

    @property
    def kind(self) -> tuple[str, int, int]:
        """Pages of one kind can share a table of blocks."""
        holds_all = isinstance(self.mixer, TokenMixer) and not self.window_tokens
        return "full" if holds_all else self.mixer.kind, self.window_tokens, self.block_tokens


def layer_pages(mixer: Mixer, tp: int, cache_dtype: str, block_size: int, *, keeps_windows: bool) -> Iterator[Page]:
    """Without `keeps_windows`, a window's cache holds every token."""
    if isinstance(mixer, CompressedAttention):
        for window_tokens, block_tokens, token_bytes in _windows(mixer):
            tokens = block_tokens if keeps_windows else block_size
            yield Page(mixer, tokens, _aligned(tokens * token_bytes), keeps_windows * window_tokens)
        entry_sizes = (_entry_bytes(mixer), cache_formats.index_bytes(mixer))
        for entry_bytes in entry_sizes[: len(mixer.compressed_dims)]:
            yield Page(mixer, block_size, _aligned(block_size // mixer.ratio * entry_bytes), 0)
    elif isinstance(mixer, TokenMixer):
        size_bytes = block_size * cache_formats.token_bytes(mixer, tp, cache_dtype)
        yield Page(mixer, block_size, size_bytes, keeps_windows * mixer.window_tokens)
    else:
        yield Page(mixer, block_size, 0, 0)


def _windows(mixer: CompressedAttention) -> Iterator[tuple[int, int, int]]:
    """The window's tokens, a block's tokens and a token's bytes. A compressor's state slides too."""
    yield mixer.window_tokens, _WINDOW_BLOCK_TOKENS, _entry_bytes(mixer)
    for dim in mixer.compressed_dims:
        token_bytes = 2 * mixer.overlap * dim * DTYPE_BYTES["float32"]
        yield mixer.overlap * mixer.ratio, STATE_BLOCK_TOKENS[mixer.ratio], token_bytes


def _entry_bytes(mixer: CompressedAttention) -> int:
    """In fp8, but for the rotated part, which has 16 bits."""
    return mixer.head_dim + mixer.rope_dim + _SCALE_BYTES


def _aligned(size_bytes: int) -> int:
    return round_up(size_bytes, _PAGE_ALIGNMENT_BYTES)
