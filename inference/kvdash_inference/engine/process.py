"""An engine's life: fetch the model, start, serve until told to stop, and report as it goes."""

import gc
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engine.download import fetch_model
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.failures import EngineFailed
from kvdash_inference.engine.launch import Launch
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.server.app import Api, require_api_key
from kvdash_inference.engine.server.input_processor import InputProcessor
from kvdash_inference.engine.server.served_model import ServedModel
from kvdash_inference.engine.server.streaming import EngineClient
from kvdash_inference.engine.server.thread import ServerThread
from kvdash_inference.engine.step_loop import StepLoop
from kvdash_inference.errors import InputError
from kvdash_inference.listening import listen
from kvdash_inference.replay.recording import TraceRecorder

ReportEvent = Callable[[dict[str, Any]], None]

OCCUPANCY_INTERVAL_S = 0.1
# Figures that have not changed are said again, which tells an idle engine from a frozen one.
OCCUPANCY_REPEAT_S = 2
# With Python's default of 5 ms, the step loop starves the server's thread.
SWITCH_INTERVAL_S = 0.0005


def serve(launch: Launch, report: ReportEvent) -> None:
    """Call it on the main thread. After SIGTERM or SIGINT it finishes its requests and returns."""

    def progress(stage: str, done: int, total: int) -> None:
        report({"event": "progress", "stage": stage, "done": done, "total": total})

    # What is loaded lives for good. Frozen, the garbage collector does not scan it again.
    gc.freeze()
    with ExitStack() as stack:
        settings = parse_settings(launch.settings)
        # Fail early on a port in use, but release it, so that a probe during the start is refused.
        listen(launch.host, launch.port).close()
        revision = launch.revision or settings.revision
        model = launch.config or fetch_model(launch.model, revision, launch.hub_token, progress)
        rank_failure: Future[str] = Future()
        runner = Runner.start(model, settings, launch.device, progress=progress, on_failure=rank_failure.set_result)
        stack.enter_context(runner)
        if fault := runner.find_fault():
            raise InputError(fault, field="model")
        recorder = None
        if launch.trace_path:
            recorder = TraceRecorder(Path(launch.trace_path), runner.layout.block_size)
            stack.callback(recorder.close)
        step_loop = StepLoop(Engine(runner, recorder))
        rank_failure.add_done_callback(lambda why: step_loop.fail(EngineFailed(why.result())))

        client = EngineClient(step_loop)
        facts = launch.name, runner.settings.max_model_len, runner.vocab_size
        served = ServedModel.load(*facts, model) if isinstance(model, Path) else ServedModel(*facts)
        app = Api(InputProcessor(served), client, recorder, launch.device).app()
        if launch.api_key:
            app = require_api_key(app, launch.api_key)
        gc.collect()
        gc.freeze()
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        listener = stack.enter_context(listen(launch.host, launch.port))
        server = ServerThread(app, listener, step_loop.stop)
        stack.enter_context(server)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.on_signal)

        port, check = listener.getsockname()[1], runner.check.to_json()
        defaults = served.defaults.model_dump(exclude_defaults=True)
        report({"event": "ready", "port": port, "check": check, "commit": _hub_commit(model), "sampling": defaults})
        stack.enter_context(reporting_occupancy(step_loop, report))
        try:
            step_loop.run(client.notify)
        except Exception as error:
            client.fail(str(error))
            raise


def _hub_commit(model: object) -> str | None:
    """The Hub's cache names a snapshot's folder for its commit."""
    return model.name if isinstance(model, Path) and model.parent.name == "snapshots" else None


@contextmanager
def reporting_occupancy(step_loop: StepLoop, report: ReportEvent) -> Iterator[None]:
    """From a thread of its own, so that a slow reader never holds up a step."""
    is_over = threading.Event()

    def watch() -> None:
        reported, repeat_at = None, 0.0
        while not is_over.is_set():
            if (figures := step_loop.figures()) != reported or time.monotonic() >= repeat_at:
                report({"event": "occupancy", **figures})
                reported, repeat_at = figures, time.monotonic() + OCCUPANCY_REPEAT_S
            is_over.wait(OCCUPANCY_INTERVAL_S)

    threading.Thread(target=watch, name="occupancy", daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
