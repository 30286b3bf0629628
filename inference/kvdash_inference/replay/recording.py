"""Records traffic for replay: lengths, times and salted block hashes, never text or token ids."""

import json
import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kvdash_inference.cache.keys import chain_keys, root_key
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import MIB
from kvdash_inference.replay.reading import MAX_TRACE_BYTES
from kvdash_inference.scheduling.request import Request

logger = logging.getLogger(__name__)

# Short enough to stay exact in tools that read JSON numbers as doubles.
_ID_BITS = 53


class TraceRecorder:
    """Appends a line for each request that ends: Mooncake's fields, the answer's blocks, the pace.

    The hashes are salted with a secret that is never stored, so a guessed prompt cannot be tested
    against a trace.
    """

    def __init__(self, path: Path, block_size: int) -> None:
        self._path, self._block_size = path, block_size
        self._secret = secrets.token_bytes()
        self._epoch_s = time.time() - time.monotonic()
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError as error:
            message = f"Cannot record a trace in {path}: {error.strerror}. Choose another file."
            raise InputError(message) from error
        self._file = os.fdopen(descriptor, "w", buffering=1)
        self._size_bytes = os.fstat(descriptor).st_size

    def record(self, request: Request, arrived_s: float) -> None:
        """`arrived_s` is on the monotonic clock. A request that never started is left out."""
        if self._file.closed or not request.computed:
            return
        keys = chain_keys(root_key(self._secret + request.salt), request.tokens, self._block_size)
        line = {
            "timestamp": round((self._epoch_s + arrived_s) * 1000, 3),
            "input_length": request.prompt_length,
            "output_length": request.length - request.prompt_length,
            "block_size": self._block_size,
            "cached_tokens": request.cached_tokens,
            "duration_ms": round((time.monotonic() - arrived_s) * 1000, 3),
            "engine_steps_before": request.entered_at.steps,
            "engine_tokens_before": request.entered_at.tokens,
            "engine_steps": request.left_at.steps - request.entered_at.steps,
            "engine_tokens": request.left_at.tokens - request.entered_at.tokens,
            "hash_ids": [int.from_bytes(key[:8]) >> (64 - _ID_BITS) for key in keys],
        }
        self._append(json.dumps(line) + "\n")

    def read(self) -> Iterator[bytes]:
        """The file so far, in chunks. Any thread may call it."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            while lines := file.readlines(MIB):
                yield b"".join(lines)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _append(self, line: str) -> None:
        self._size_bytes += len(line)
        if self._size_bytes > MAX_TRACE_BYTES:
            self._give_up(f"has reached the {MAX_TRACE_BYTES // MIB} MiB that replay reads")
            return
        try:
            self._file.write(line)
        except OSError as error:
            self._give_up(f"cannot be written ({error.strerror})")

    def _give_up(self, why: str) -> None:
        logger.error("The trace %s %s. Serving goes on without it.", self._path, why)
        self.close()
