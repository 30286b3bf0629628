"""A log's bytes, unpacked if they are gzipped, and only up to a limit."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from tempfile import SpooledTemporaryFile

from kvdash_inference.errors import InputError
from kvdash_inference.parsing.text import CHUNK_BYTES, read_chunks

MAX_LOG_BYTES = 256 * 2**20
MAX_GZIP_MEMBERS = 1000

_GZIP = b"\x1f\x8b"
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_OTHER_ARCHIVES = {b"PK\x03\x04": "zip", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bzip2"}
_MAGIC_BYTES = 4
_IN_MEMORY_BYTES = 16 * 2**20


def unpacked(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest, head = _within_limit(chunks, "is"), b""
    for chunk in rest:
        head += chunk
        if len(head) >= _MAGIC_BYTES:
            break
    if archive := _OTHER_ARCHIVES.get(head[:_MAGIC_BYTES]):
        raise _bad(f"This is a {archive} file. Unpack it, or give the log gzipped.")
    whole = chain([head], rest)
    return _measured_first(whole) if head.startswith(_GZIP) else whole


def _measured_first(packed: Iterable[bytes]) -> Iterator[bytes]:
    """Unpacking is much quicker than reading, so a first pass refuses what is too large or damaged."""
    with SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
        for chunk in packed:
            file.write(chunk)
        file.seek(0)
        for _ in _within_limit(_gunzipped(read_chunks(file)), "unpacks to"):
            pass
        file.seek(0)
        yield from _gunzipped(read_chunks(file))


def _gunzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """`cat` joins rotated logs into one file of several members."""
    member, members = zlib.decompressobj(_GZIP_WINDOW), 1
    try:
        for data in chunks:
            while data:
                if member.eof:
                    member, members = zlib.decompressobj(_GZIP_WINDOW), members + 1
                if members > MAX_GZIP_MEMBERS:
                    raise _bad(f"The file joins more than {MAX_GZIP_MEMBERS:,} gzip files. Give the last ones.")
                yield member.decompress(data, CHUNK_BYTES)
                data = member.unused_data if member.eof else member.unconsumed_tail
        yield member.flush()
    except zlib.error as error:
        raise _bad("The gzip file is damaged. Pack the log again, or give it unpacked.") from error
    if not member.eof:
        raise _bad("The gzip file is cut short, and its end would tell how the start ended. Copy it again.")


def _within_limit(chunks: Iterable[bytes], verb: str) -> Iterator[bytes]:
    size_bytes = 0
    for chunk in chunks:
        size_bytes += len(chunk)
        if size_bytes > MAX_LOG_BYTES:
            raise _bad(f"The log {verb} more than {MAX_LOG_BYTES // 2**20} MiB. Give the part from the last start on.")
        yield chunk


def _bad(message: str) -> InputError:
    return InputError(message, field="log")
