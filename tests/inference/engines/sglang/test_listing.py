"""What a running SGLang says of its arguments is checked as the command that started it."""

import asyncio

import pytest

from kvdash_inference.advice.check import check
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.engines.sglang import metrics
from tests.support.sglang_commands import QWEN, asked

HYBRID = "Qwen/Qwen3.5-27B"


def as_listed(model, gpu, **listed):
    info = {"version": "1.0.1", "model_path": model, "context_length": 16384, "mem_fraction_static": 0.8, **listed}

    async def ask(path):
        return info

    facts = asyncio.run(metrics.describe(ask))
    engine = {"engine": "sglang", "engine_version": facts.version, "flags": facts.flags}
    return check(
        CheckRequest.from_json({"model": model, "hardware": {"gpu": gpu}, "settings": facts.settings, **engine})
    )


@pytest.mark.parametrize(
    ("model", "gpu", "listed", "typed"),
    [
        (QWEN, "MI300X", {"attention_backend": "triton"}, "--attention-backend triton"),
        (QWEN, "H200", {"enable_hierarchical_cache": True, "hicache_ratio": 2.0}, "--enable-hierarchical-cache"),
        (
            QWEN,
            "H200",
            {"enable_hierarchical_cache": True, "hicache_size": 300},
            "--enable-hierarchical-cache --hicache-size 300",
        ),
        (HYBRID, "H200", {"max_mamba_cache_size": 64}, "--max-mamba-cache-size 64"),
    ],
)
def test_a_listed_flag_counts_as_a_typed_one(model, gpu, listed, typed):
    line = f"{model} --context-length 16384 --mem-fraction-static 0.8"
    results = as_listed(model, gpu, **listed), asked(f"{line} {typed}", gpu), asked(line, gpu)
    of_listing, with_flag, without = ((each.kv_tokens, each.host_cache_bytes) for each in results)
    assert of_listing == with_flag != without


def test_a_fraction_that_aiter_left_whole_is_not_cut():
    aiter, triton = (
        as_listed(QWEN, "MI300X", attention_backend=name, mem_fraction_static=0.9) for name in ("aiter", "triton")
    )
    assert aiter.kv_tokens == triton.kv_tokens


def test_a_listed_value_that_is_not_counted_is_named():
    [uncounted] = as_listed(QWEN, "H200", attention_backend="torch_native").uncounted
    assert "--attention-backend" in str(uncounted)
