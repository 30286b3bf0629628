"""A large trace is read in a process of its own, to spare a server's time and memory."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from kvdash_inference.errors import InputError
from kvdash_inference.parsing.text import read_chunks
from kvdash_inference.replay.packing import pack
from kvdash_inference.replay.reading.traces import read_trace

NICENESS = 5
SMALL_TRACE_BYTES = 256 * 2**10
"""Read in less time than a process takes to start."""

_REFUSED = 3
_readers = threading.Semaphore(2)


def read_packed(chunks: Iterable[bytes]) -> bytes:
    """The trace in `chunks`, as `pack` gives it."""
    rest, start = iter(chunks), b""
    for chunk in rest:
        start += chunk
        if len(start) > SMALL_TRACE_BYTES:
            return _read_apart(chain([start], rest))
    return pack(read_trace([start]))


def _read_apart(chunks: Iterable[bytes]) -> bytes:
    arguments = [sys.executable, "-P", "-m", __name__]
    with _readers, subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        try:
            # It stops reading at the first bad line.
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.writelines(chunks)
            answer, status = child.stdout.read(), child.wait()
        finally:
            child.kill()
    if status == _REFUSED:
        raise InputError(answer.decode(), field="trace")
    if status:
        message = f"Reading the trace ended with status {status}, perhaps for lack of memory."
        raise InputError(message, field="trace")
    return answer


def _main() -> None:
    os.nice(NICENESS)
    try:
        sys.stdout.buffer.write(pack(read_trace(read_chunks(sys.stdin.buffer))))
    except InputError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _main()
