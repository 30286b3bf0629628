"""A check with a load in one line, and the server behind it."""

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
    """As `vllm bench serve --save-result` writes it: 16 clients, 1,024 tokens in and 256 out."""
    return {
        "date": "20270102-120000",
        "backend": "openai",
        "label": None,
        "model_id": "Qwen/Qwen3-8B",
        "num_prompts": 160,
        "request_rate": "inf",
        "burstiness": 1.0,
        "max_concurrency": 16,
        "duration": 33.4,
        "completed": 160,
        "failed": 0,
        "total_input_tokens": 163_840,
        "total_output_tokens": 40_960,
        "request_throughput": 4.79,
        "mean_ttft_ms": 410.5,
        "median_ttft_ms": 402.1,
        "mean_tpot_ms": 11.5,
        "p99_tpot_ms": 12.9,
    } | changes
