"""How vLLM groups DeepSeek V4's pages, which keep their own sizes and are packed into a block."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import gcd, lcm

from kvdash_inference.capacity.layers import CompressedAttention, Mixer
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.engines.vllm.backends import COMPRESSED_BLOCK_TOKENS
from kvdash_inference.engines.vllm.pages import Page, layer_pages

Members = list[list[Page]]
"""The groups of one kind, each with its pages."""


def packed_groups(kinds: Sequence[list[Page]]) -> list[Members]:
    """A kind with equally many pages of each size is cut into groups. Any other stays whole.

    The groups are as wide as leaves the fewest places empty, and at least as wide as each kind
    that has several sizes.
    """
    by_size = [_by_size(pages) for pages in kinds]
    even = [sizes for sizes in by_size if len(set(map(len, sizes))) == 1]
    counts = [len(sizes[0]) for sizes in even]
    narrowest = max((len(sizes[0]) for sizes in even if len(sizes) > 1), default=0)
    if not narrowest:
        return [[pages] for pages in kinds]
    widths = range(max(counts), narrowest - 1, -1)
    width = min(widths, key=lambda width: sum(-count % width for count in counts))
    dealt = []
    for sizes in by_size:
        number = ceil_div(len(sizes[0]), width) if sizes in even else 1
        dealt.append([[page for pages in sizes for page in pages[n::number]] for n in range(number)])
    return dealt


def block_alignment_bytes(mixers: Iterable[Mixer], block_size: int) -> int:
    """Kernels read a longer block as several of their own, which must all start at whole pages."""
    kernel_tokens = gcd(COMPRESSED_BLOCK_TOKENS, block_size)
    if kernel_tokens == block_size:
        return 1
    compressed = (mixer for mixer in mixers if isinstance(mixer, CompressedAttention))
    pages = (page for mixer in compressed for page in layer_pages(mixer, 1, "fp8", kernel_tokens, keeps_windows=True))
    return lcm(*(page.size_bytes for page in pages if not page.window_tokens))


def loose_block_bytes(groups: Sequence[list[Page]]) -> Counter[int]:
    """By stage. Older releases gave each layer of the widest group a page of every context size."""
    slot_bytes = sum({page.size_bytes for pages in groups for page in pages if not page.window_tokens})
    slots = Counter[int]()
    for group in groups:
        for pages in _by_size(group):
            slots |= Counter(page.stage for page in pages)
    return Counter({stage: count * slot_bytes for stage, count in slots.items()})


def _by_size(pages: Sequence[Page]) -> list[list[Page]]:
    sizes = dict.fromkeys(page.size_bytes for page in pages)
    return [[page for page in pages if page.size_bytes == size_bytes] for size_bytes in sizes]
