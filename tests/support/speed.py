"""A check with a load in one line, and the server behind it."""

import json
from pathlib import Path

from kvdash_inference.advice.check import check
from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.advice.speed import server_of
from kvdash_inference.speed.load import LOAD_FIELDS


def request_of(model="llama-3.1-8b", gpu="H100-80GB", *, count=None, engine="vllm", replicas=1, flags="", **others):
    """`others` are the fields of the load, and the settings."""
    load = {name: others.pop(name) for name in LOAD_FIELDS if name in others}
    return CheckRequest.from_json(
        {
            "model": model,
            "engine": engine,
            "hardware": {"gpu": gpu, "count": count},
            "replicas": replicas,
            "flags": flags,
            "settings": {"max_model_len": 16384} | others,
            "load": {"input_len": 1024, "output_len": 256} | load if load else None,
        }
    )


def loaded(*arguments, **options):
    return check(request_of(*arguments, **options))


def speed_of(*arguments, **options):
    return loaded(*arguments, **options).speed


def server_for(*arguments, **options):
    request = request_of(*arguments, **options)
    return server_of(Checker(request, Lookup()), request, check(request))


def bench_run(**changes):
    """Made up, in the form of `vllm bench serve --save-result`: 16 clients, 1,024 tokens in and 256 out."""
    return json.loads((Path(__file__).parents[1] / "fixtures" / "bench-result.json").read_text()) | changes
