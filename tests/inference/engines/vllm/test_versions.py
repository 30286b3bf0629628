import pytest

from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB, MIB
from support.checks import ask
from support.shapes import WIDE, codes


@pytest.mark.parametrize(
    ("version", "named", "caveats"),
    [
        ("v0.19.1", "0.19.1", []),
        ("0.26.1rc1.dev608", "0.26.1", ["version_not_measured"]),
        (None, "0.36.0", ["version_not_measured"]),
        ("0.8.5", "0.8.5", ["version_not_known"]),
        ("1.2", "1.2.0", ["version_not_known"]),
    ],
)
def test_a_version_outside_what_was_measured_says_so(version, named, caveats):
    result = ask("qwen3-8b", version=version)
    assert (result.engine_version, codes(result)) == (named, caveats)


def test_defaults_follow_the_version_and_the_card():
    def defaults(gpu, version):
        settings = ask("qwen3-8b", gpu, version=version).settings
        return settings["gpu_memory_utilization"], settings["max_num_batched_tokens"], settings["max_num_seqs"]

    assert defaults("H100-80GB", "0.19") == (0.9, 8192, 1024)
    assert defaults("H100-80GB", "0.33") == (0.92, 8192, 1024)
    assert defaults("A100-80GB", "0.33") == defaults("L40S", "0.33") == (0.92, 2048, 256)


def test_the_null_block_is_set_aside_only_in_newer_versions():
    exactly_enough = {"max_model_len": 1600, "kv_cache_memory_bytes": 1000 * MIB}
    assert [ask(WIDE, version=version, **exactly_enough).verdict for version in ("0.19", "0.33")] == ["fits", "refused"]


def test_the_logged_tokens_changed_their_meaning():
    old, new = (ask("gemma-3-4b", version=version, kv_cache_memory_bytes=8 * GIB) for version in ("0.20.0", "0.21.0"))
    assert old.max_concurrency == new.max_concurrency
    assert old.kv_tokens == old.num_blocks // 7 * 16
    assert new.kv_tokens == pytest.approx(new.max_concurrency * 131072, rel=0.01)


def test_a_window_held_one_batch_before_it_held_two():
    old, new = (ask("mistral-7b-v0.1", version=version).kv_needed_bytes for version in ("0.19", "0.33"))
    assert new - old == 8192 * 32 * 2 * 8 * 128 * 2


def test_cuda_graphs_came_to_be_deducted():
    def cost_of_graphs(version):
        eager, graphs = (ask("qwen3-8b", version=version, enforce_eager=eager) for eager in (True, False))
        return eager.kv_available_bytes - graphs.kv_available_bytes

    assert cost_of_graphs("0.19") == 0
    assert cost_of_graphs("0.21") > GIB / 2


def test_hybrids_came_to_cache_prefixes_by_default():
    old, new = (ask("lfm2-1.2b", version=version).settings["enable_prefix_caching"] for version in ("0.19", "0.33"))
    assert (old, new) == (False, True)


def test_mamba_took_a_checkpoint_block_one_release_before_delta_nets():
    def needs(model):
        settings = {"max_model_len": 16, "block_size": 64}
        return [ask(model, version=version, **settings).kv_needed_bytes for version in ("0.31", "0.32", "0.33")]

    mamba, delta_net = needs("granite-4.0-h-tiny"), needs("qwen3.5-27b")
    assert mamba[0] < mamba[1] == mamba[2]
    assert delta_net[0] == delta_net[1] < delta_net[2]


def test_hybrids_give_the_figures_of_public_logs_of_older_releases():
    """From vLLM's pull request 39559, and from issue 612 of noonghunna/club-3090."""
    old = ask("qwen3.5-35b-a3b", "H200", version="0.19", kv_cache_memory_bytes=int(6.9 * GIB))
    assert (old.kv_tokens, old.max_concurrency) == (89760, 1.36)
    settings = {"kv_cache_dtype": "fp8", "enable_prefix_caching": True, "max_model_len": 131072}
    new = ask("qwen3.5-35b-a3b", "H200", version="0.24", kv_cache_memory_bytes=int(5.98 * GIB), **settings)
    assert (new.kv_tokens, new.max_concurrency) == (567978, 4.33)


def test_a_step_once_had_to_hold_a_hybrids_block():
    settings = {"kv_cache_dtype": "fp8", "enable_prefix_caching": True, "max_num_batched_tokens": 2048}
    assert ask("qwen3.5-35b-a3b", "H200", version="0.27", **settings).verdict == "fits"
    with pytest.raises(InputError, match="block of 2,096 tokens"):
        ask("qwen3.5-35b-a3b", "H200", version="0.26", **settings)
