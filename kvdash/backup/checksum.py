"""A backup's checksum, kept in two fields that SQLite's header leaves to applications.

`application_id` says that there is one, and `user_version` holds the CRC-32 of all other bytes.
Both are zero in a backup of 0.1.0, and no change to one byte can make them so.
"""

import os
import zlib
from pathlib import Path
from typing import BinaryIO

HEADER_BYTES = 100
CHUNK_BYTES = 1 << 20
_USER_VERSION = slice(60, 64)
_APPLICATION_ID = slice(68, 72)


def read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


def add_checksum(path: Path) -> None:
    """It is the last write, and returns once the whole file is on the disk."""
    with path.open("r+b") as file:
        file.seek(_APPLICATION_ID.start)
        file.write(b"kvda")
        checksum = _checksum(file)
        file.seek(_USER_VERSION.start)
        file.write(checksum)
        file.flush()
        os.fsync(file.fileno())


def has_checksum(path: Path) -> bool:
    header = read_header(path)
    return any(header[_APPLICATION_ID] + header[_USER_VERSION])


def matches_checksum(path: Path) -> bool:
    with path.open("rb") as file:
        return read_header(path)[_USER_VERSION] == _checksum(file)


def _checksum(file: BinaryIO) -> bytes:
    file.seek(0)
    crc = zlib.crc32(file.read(_USER_VERSION.start))
    file.seek(_USER_VERSION.stop)
    while chunk := file.read(CHUNK_BYTES):
        crc = zlib.crc32(chunk, crc)
    return crc.to_bytes(4)
