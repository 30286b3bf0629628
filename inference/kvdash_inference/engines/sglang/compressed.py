"""DeepSeek V4's pools: the window, two of compressed entries, and the compressors' state."""

from collections.abc import Sequence

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import CompressedAttention, Layer
from kvdash_inference.capacity.rounding import round_up
from kvdash_inference.engines.sglang.cells import TokenCosts, scaled_fp8_bytes
from kvdash_inference.engines.sglang.config import SglangConfig

_WINDOW_RATIO = 0.1
# An entry is in fp8 but for its rotary part, and has 8 bytes of scales. FlashMLA pads a page.
_SCALE_BYTES, _PAGE_STEP_BYTES = 8, 576


def token_costs(config: SglangConfig, layers: Sequence[Layer]) -> TokenCosts:
    mixers = [layer.mixer for layer in layers if isinstance(layer.mixer, CompressedAttention)]
    release, page, requests = config.release, config.settings.block_size, config.asked_requests or 1
    full_bytes = window_bytes = 0.0
    state_bytes = 0
    for mixer in mixers:
        window_bytes += _entry_bytes(mixer, page)
        if not mixer.ratio:
            continue
        index_bytes = scaled_fp8_bytes(mixer.indexer.head_dim) if mixer.indexer else 0
        full_bytes += (_entry_bytes(mixer, page // mixer.ratio) + index_bytes) / mixer.ratio
        # A compressor keeps the values and scores of the tokens that it has not yet compressed.
        rows = mixer.overlap * mixer.ratio * (2 if config.draft_tokens else 1)
        row_bytes = 2 * mixer.overlap * sum(mixer.compressed_dims) * DTYPE_BYTES["float32"]
        if mixer.indexer or not release.keeps_coarse_state_by_request:
            window_bytes += rows * row_bytes / (page if release.keeps_fine_state_by_page else mixer.window_tokens)
        else:
            state_bytes += round_up((requests + 2) * rows + 1, mixer.ratio) * row_bytes
    with_draft = 1 + bool(config.draft_tokens) / len(mixers)
    ratio = config.options.window_ratio or _WINDOW_RATIO
    return TokenCosts(full_bytes * with_draft, window_bytes * with_draft, ratio, other_bytes=state_bytes)


def _entry_bytes(mixer: CompressedAttention, page_entries: int) -> float:
    entry_bytes = mixer.head_dim + mixer.rope_dim + _SCALE_BYTES
    return round_up(page_entries * entry_bytes, _PAGE_STEP_BYTES) / page_entries
