"""Today's large models, and AMD's cards, against what vLLM 0.36's own code answers."""

import csv

import pytest

from benchmarks.vllm_data import DATA
from kvdash_inference.advice.check import check
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.pasted import read_check
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB, MIB
from support.checks import ask

ROWS = list(csv.DictReader((DATA / "vllm_families.csv").read_text().splitlines()))
POOL_FIGURES = ("verdict", "kv_needed_bytes", "longest_model_len", "block_size", "num_blocks", "kv_tokens")


def answer(row):
    batch = f"--max-num-batched-tokens {row['batched_tokens']} --max-num-seqs {row['sequences']}"
    command = f"vllm serve {row['model']} {row['flags']} {batch} --kv-cache-memory-bytes {row['cache_bytes']}"
    asked = {"command": command, "engine_version": "0.36.0", "hardware": {"gpu": row["gpu"], "memory_gib": 4096}}
    return check(read_check(asked, Lookup()), remedies=False)


@pytest.mark.parametrize("model", sorted({row["model"] for row in ROWS}))
def test_the_pool_is_vllms_to_the_byte_and_the_weights_within_three_percent(model):
    for row in (row for row in ROWS if row["model"] == model):
        result = answer(row)
        theirs = {name: row[name] for name in POOL_FIGURES if row[name]}
        assert {name: str(getattr(result, name)) for name in theirs} == theirs, row
        if row["weights_mib"]:
            assert result.weights_bytes / MIB == pytest.approx(int(row["weights_mib"]), rel=0.03), row


@pytest.mark.parametrize(
    ("model", "gpu", "settings", "cause"),
    [
        ("DeepSeek-V3.2", "A100-80GB", {}, "no kernel for this model's sparse attention"),
        ("DeepSeek-V3.2", "H200", {"block_size": 32}, "multiple of 64"),
        ("DeepSeek-V4-Flash", "H200", {"kv_cache_dtype": "bfloat16"}, "only in fp8"),
        ("MiMo-V2-Flash", "H200", {"kv_cache_dtype": "fp8"}, "values are narrower"),
        ("Qwen3-8B", "MI300X", {"kv_cache_dtype": "nvfp4"}, "AMD's cards"),
    ],
)
def test_what_no_back_end_runs_is_rejected_with_its_cause(model, gpu, settings, cause):
    with pytest.raises(InputError, match=cause):
        ask(model, gpu, count=8, **settings)


def test_older_releases_size_the_new_families_by_their_own_rules():
    def cache_dtype(version):
        return ask("GLM-5-FP8", "B200", count=8, version=version).settings["kv_cache_dtype"]

    def block_bytes(version):
        return 20 * GIB // ask("DeepSeek-V4-Flash", "B300", version=version, kv_cache_memory_bytes=20 * GIB).num_blocks

    assert (cache_dtype("0.31"), cache_dtype("0.32")) == ("bfloat16", "fp8")
    # 22 window layers, each with room for a page of all three sizes of the context's.
    assert block_bytes("0.26") == pytest.approx(22 * (8640 + 37440 + 1728), rel=1e-4)


def test_a_version_that_predates_a_family_says_so():
    result = ask("Kimi-K3", "B300", count=8, version="0.26")
    assert result.verdict == "refused"
    assert "0.27" in result.warnings[0].message


def test_an_indexers_workspace_grows_with_the_length():
    short, long = (
        ask("GLM-5.2-FP8", "B300", count=8, max_model_len=tokens, max_num_batched_tokens=1024)
        for tokens in (2**16, 2**20)
    )
    assert long.memory.activation_bytes - short.memory.activation_bytes == (16 * 2**20 - 40 * 2**16) * 132
