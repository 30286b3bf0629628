"""Cuts a log of any size down to the parts worth reading, in one pass and in bounded memory.

Kept are the log's two ends and, for each known line, the blocks around its first and its latest
appearances. A diagnosis needs no more: it is about the last run, and the first error is the root
cause of those that follow.
"""

import string
from collections import deque
from collections.abc import Collection, Iterable, Iterator

from kvdash_inference.logs.unpacking import unpacked
from kvdash_inference.parsing.text import decode_stream

BLOCK_BYTES = 8 * 2**10
END_BLOCKS = 64
LATEST_APPEARANCES = 4

_LOWER_CASE = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NOT_LETTERS = bytes(byte for byte in range(256) if chr(byte) not in string.ascii_letters)
_WORD_BYTES = 8
_OVERLAP_LETTERS = 128


class Anchors:
    """Finds which of many strings a text holds, without a search for each.

    Cut a text into 8-byte words anywhere: a string of 15 bytes or more covers one whole word. So
    one set look-up a word rules out nearly every string.
    """

    def __init__(self, anchors: Collection[str]) -> None:
        self._short = {anchor.encode() for anchor in anchors if len(anchor) < 2 * _WORD_BYTES - 1}
        self._by_word: dict[int, set[bytes]] = {}
        for anchor in {anchor.encode() for anchor in anchors} - self._short:
            for offset in range(_WORD_BYTES):
                self._by_word.setdefault(_words(anchor[offset:])[0], set()).add(anchor)
        self._words = set(self._by_word)

    def within(self, letters: bytes) -> list[bytes]:
        present = self._words.intersection(_words(letters))
        candidates = self._short.union(*(self._by_word[word] for word in present))
        return [anchor for anchor in candidates if anchor in letters]


def letters_of(data: bytes) -> bytes:
    return data.translate(_LOWER_CASE, _NOT_LETTERS)


def excerpt(chunks: Iterable[bytes], anchors: Anchors) -> str:
    head: dict[int, bytes] = {}
    tail: deque[tuple[int, bytes]] = deque(maxlen=END_BLOCKS)
    first: dict[bytes, dict[int, bytes]] = {}
    latest: dict[bytes, deque[dict[int, bytes]]] = {}
    around: dict[int, bytes] = {}
    letters = previous = b""
    for index, block in enumerate(_blocks(chunks)):
        around[index] = block  # completes the surroundings of the block before
        around = {max(index - 1, 0): previous, index: block}
        letters = letters[-_OVERLAP_LETTERS:] + letters_of(block)
        for anchor in anchors.within(letters):
            first.setdefault(anchor, around)
            latest.setdefault(anchor, deque(maxlen=LATEST_APPEARANCES)).append(around)
        if index < END_BLOCKS:
            head[index] = block
        tail.append((index, block))
        previous = block
    kept = head | dict(tail)
    for blocks in (*first.values(), *(blocks for recent in latest.values() for blocks in recent)):
        kept |= blocks
    return _joined(kept)


def _joined(kept: dict[int, bytes]) -> str:
    # A pager's mark keeps a figure at the end of one kept block from running into the next.
    data = b"".join(kept[index] + b">\n" * (index + 1 not in kept) for index in sorted(kept))[:-2]
    # Rotation by truncation leaves NULs in a file.
    return data.replace(b"\0", b"").decode(errors="replace")


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """In UTF-8, however the log was saved."""
    rest = b""
    for text in decode_stream(unpacked(chunks)):
        data = rest + text.encode()
        whole_bytes = len(data) - len(data) % BLOCK_BYTES
        yield from (data[start : start + BLOCK_BYTES] for start in range(0, whole_bytes, BLOCK_BYTES))
        rest = data[whole_bytes:]
    if rest:
        yield rest


def _words(letters: bytes) -> memoryview:
    return memoryview(letters)[: len(letters) - len(letters) % _WORD_BYTES].cast("Q")
