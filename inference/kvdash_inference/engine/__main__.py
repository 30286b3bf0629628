"""An engine under a supervisor: a `Launch` on standard input, JSON events on standard output."""

import json
import os
import sys
import threading
import traceback
from typing import Any

from kvdash_inference.engine.failures import StartRefused, require_engine_extra
from kvdash_inference.engine.launch import Launch
from kvdash_inference.engine.watchdog import exit_with_parent
from kvdash_inference.errors import InputError


def main() -> int:
    launch = Launch.from_json(sys.stdin.readline())
    exit_with_parent()
    # Whatever a library or a rank prints goes to the log, and cannot break an event.
    events = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    writing = threading.Lock()

    def report(event: dict[str, Any]) -> None:
        with writing:
            events.write(json.dumps(event).encode() + b"\n")

    try:
        require_engine_extra()
        from kvdash_inference.engine.process import serve  # A broken torch is reported too.

        serve(launch, report)
    except StartRefused as refusal:
        report({"event": "refused", "check": refusal.check.to_json()})
        return 1
    except InputError as error:
        report({"event": "failed", "message": str(error), "bad_input": True})
        return 2
    except Exception as error:
        traceback.print_exc()
        report({"event": "failed", "message": f"{type(error).__name__}: {error}", "bad_input": False})
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
