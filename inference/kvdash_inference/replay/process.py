"""A replay in a process of its own, so that it takes none of a server's time or memory."""

import json
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Generator
from contextlib import suppress

from kvdash_inference.replay.packing import Packed, unpack
from kvdash_inference.replay.reading.process import NICENESS
from kvdash_inference.replay.report import Report
from kvdash_inference.replay.request import ReplayRequest
from kvdash_inference.replay.run import replay
from kvdash_inference.replay.setup import SimulatedEngine

_REPORT_EVERY_S = 0.5


def replay_apart(packed: Packed, request: ReplayRequest, setup: SimulatedEngine) -> Generator[float | Report]:
    """Yields the share done twice a second, and last the report. Closing it ends the process."""
    arguments = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError), child.stdin:
                pickle.dump((bytes(packed), request, setup), child.stdin)
            for message in map(json.loads, child.stdout):
                if isinstance(message, dict):
                    yield Report.from_json(message)
                    return
                yield message
            raise ChildProcessError(f"its process ended with status {child.wait()}, perhaps for lack of memory")
        finally:
            child.kill()


def _main() -> None:
    os.nice(NICENESS)
    packed, request, setup = pickle.load(sys.stdin.buffer)
    trace = unpack(packed)
    shares, reports = [0.0], []
    # A daemon, so that it ends with this thread when the parent is no longer there to read.
    work = threading.Thread(target=lambda: reports.append(replay(trace, request, setup, shares.append)), daemon=True)
    work.start()
    with suppress(BrokenPipeError):
        while work.is_alive():
            print(shares[-1], flush=True)
            work.join(_REPORT_EVERY_S)
        print(json.dumps(reports[0].to_json()), flush=True)


if __name__ == "__main__":
    _main()
