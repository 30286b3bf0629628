"""Whole checks in one line, and the reference data's rows as checks."""

import json

from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest


def ask(model, gpu="H100-80GB", *, count=None, memory_gib=None, engine="vllm", version=None, **settings):
    hardware = {"gpu": gpu, "count": count, "memory_gib": memory_gib}
    fields = {"model": model, "engine": engine, "engine_version": version, "hardware": hardware, "settings": settings}
    return check(CheckRequest.from_json(fields))


def pasted(line, gpu="H100-80GB", *, version=None):
    """`line` is what follows `vllm serve`."""
    fields = {"command": f"vllm serve {line}", "engine_version": version, "hardware": {"gpu": gpu}}
    return check(CheckRequest.from_json(fields))


def reference_rows(shared_data, name):
    """Each row of a file in `vllm/`, with its check's result."""
    for row in map(json.loads, (shared_data / "vllm" / name).read_text().splitlines()):
        model = shared_data / "models" / row["request"]["model"]
        if overrides := row.get("config_overrides"):
            model = _overridden(json.loads((model / "config.json").read_text()), overrides)
        yield row, check(CheckRequest.from_json(row["request"] | {"model": model if overrides else str(model)}))


def _overridden(config, overrides):
    for path, value in overrides.items():
        *parents, key = path.split(".")
        section = config
        for parent in parents:
            section = section[parent]
        section[key] = value
    return config
