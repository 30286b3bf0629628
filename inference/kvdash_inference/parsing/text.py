"""The one place where the bytes of a user's file become text.

The libraries are imported on use, since an engine runs on machines that have neither.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from io import IncrementalNewlineDecoder
from typing import IO

CHUNK_BYTES = 256 * 2**10


def decode(content: bytes) -> str:
    """By its byte-order mark, else as UTF-8, and as Windows-1252 only if that is not valid."""
    from bs4 import UnicodeDammit

    if not content:  # the library would log that it could not be decoded
        return ""
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def decode_stream(chunks: Iterable[bytes]) -> Iterator[str]:
    """For a file too large to hold: by its byte-order mark, or as UTF-8. Lines end in newlines.

    A damaged character is replaced, since a log may be cut anywhere.
    """
    from webencodings import iter_decode

    texts, _ = iter_decode(chunks, "utf-8", errors="replace")
    newlines = IncrementalNewlineDecoder(None, translate=True)
    yield from map(newlines.decode, texts)
    yield newlines.decode("", final=True)


def read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """From a pipe, a chunk is what has come so far."""
    return iter(partial(getattr(file, "read1", file.read), CHUNK_BYTES), b"")


def split_lines(texts: Iterable[str], longest: int) -> Iterator[str]:
    """Without their ends. A line is cut somewhere past `longest`, so it is never held whole."""
    start, is_cut = "", False
    for text in texts:
        if is_cut:
            _, line_end, text = text.partition("\n")
            is_cut = not line_end
        *lines, start = (start + text).split("\n")
        yield from lines
        if len(start) > longest:
            yield start
            start, is_cut = "", True
    if start:
        yield start
