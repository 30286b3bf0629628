"""A check as lines to copy into a shell."""

import os
import shlex
from collections.abc import Sequence

from kvdash_inference.advice.request import CheckRequest, ModelReference
from kvdash_inference.capacity.catalogue import find_model
from kvdash_inference.commands import render_command


def serve_command(request: CheckRequest, other_flags: Sequence[str] = (), *, source: str | None = None) -> str:
    """The line that starts the engine. `source` is what to load, where the request names it another way."""
    # An engine does not see the check's count of devices, so the sizes are spelled out.
    sizes = request.parallelism.fewest_settings()
    model = source or model_source(request.model)
    return render_command(request.engine or "kvdash", model, request.settings.to_json() | sizes, other_flags)


def model_source(model: ModelReference) -> str:
    """An engine knows no short names, and a config that came as an object has no name at all."""
    if not isinstance(model, str):
        return "MODEL"
    found = None if os.path.exists(model) else find_model(model)  # noqa: PTH110 - Path's raises for a long name
    return found[0] if found else model


def check_command(request: CheckRequest) -> str:
    """The line that runs this check again."""
    hardware = request.hardware
    options = {
        "--gpu": hardware.gpu,
        "--gpus": hardware.count if hardware.count > 1 else None,
        "--memory-gib": hardware.memory_gib,
        "--engine": request.engine,
        "--engine-version": request.engine_version,
    }
    model = request.model if isinstance(request.model, str) else "config.json"
    # `kvdash check` takes the model and the settings as `kvdash serve` does.
    arguments = render_command("kvdash", model, request.settings.to_json()).removeprefix("kvdash serve ")
    words = [word for flag, value in options.items() if value is not None for word in (flag, str(value))]
    return f"kvdash check {arguments} {shlex.join(words)}"


def engine_name(engine: str, version: str | None) -> str:
    return f"vLLM {version}" if engine == "vllm" else engine
