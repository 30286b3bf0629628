"""A check as lines to copy into a shell."""

import os
import shlex
from dataclasses import replace

from kvdash_inference.advice.request import CheckRequest, ModelReference
from kvdash_inference.capacity.catalogue import find_model
from kvdash_inference.commands.flags import Flag
from kvdash_inference.engines.registry import OWN_ENGINE


def serve_command(request: CheckRequest, *, source: str | None = None) -> str:
    """The line that starts one replica. `source` replaces the request's name for the model."""
    # An engine does not see the check's count of devices, so the sizes are spelled out.
    settings = request.settings.to_json() | request.parallelism.fewest_settings()
    if draft := request.settings.spec_model:
        settings["spec_model"] = model_source(draft)
    return request.syntax.command(source or model_source(request.model), settings, request.engine_flags)


def model_source(model: ModelReference) -> str:
    """An engine knows no short names, and a config that came as an object has no name at all."""
    if not isinstance(model, str):
        return "MODEL"
    is_path = os.path.exists(model)  # noqa: PTH110 - Path's raises for a long name
    found = None if is_path else find_model(model)
    return found[0] if found else model


def check_command(request: CheckRequest) -> str:
    """The line that runs this check again."""
    hardware = request.hardware
    options = {
        "gpu": hardware.gpu,
        "gpus": hardware.count if hardware.count > 1 else None,
        "memory_gib": hardware.memory_gib,
        "gpus_per_node": hardware.gpus_per_node,
        "linked_gpus": hardware.linked_gpus,
        "replicas": request.replicas if request.replicas > 1 else None,
        "engine": request.engine,
        "engine_version": request.engine_version,
        **(request.load.to_json() if request.load else {}),
    }
    flags = [Flag(name, (str(value),)) for name, value in options.items() if value is not None]
    model = request.model if isinstance(request.model, str) else "config.json"
    # `kvdash check` takes the model and the settings as `kvdash serve` does.
    syntax = replace(OWN_ENGINE.syntax(None), program=("kvdash", "check"))
    line = syntax.command(model, request.settings.to_json(), flags)
    # Their variables are for the server's shell, not for this one.
    return f"{line} --flags={shlex.quote(request.flag_syntax.line(request.flags))}" if request.flags else line
