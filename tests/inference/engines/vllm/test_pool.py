"""vLLM's arithmetic, the cache's bytes being given."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import vllm_data
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import GIB
from support.checks import ask
from support.shapes import WIDE, codes


def sized(model, cache_bytes=20 * GIB, gpu="H100-80GB", version="0.33", **asked):
    return ask(model, gpu, version=version, memory_gib=4096, kv_cache_memory_bytes=cache_bytes, **asked)


def test_every_answer_of_vllms_own_code_is_met_to_the_byte():
    cases = list(vllm_data.read_block_counts())
    assert len(cases) == 304
    for theirs, ours in cases:
        assert ours == theirs


def test_a_window_holds_the_tokens_in_flight_too():
    result = sized("gpt-oss-20b", max_model_len=1024)
    assert (result.num_blocks, result.kv_needed_bytes) == (54613, (65 + 64) * 393216)
    assert (result.max_concurrency, result.kv_tokens) == (423.36, 433517)


def test_short_groups_are_padded_to_the_widest():
    page_bytes = 16 * 2 * 16 * 128 * 2
    result = sized("gemma-3-27b", max_model_len=8192)
    assert result.kv_needed_bytes == (512 + 6 * 513) * 10 * page_bytes


def test_a_hybrids_block_grows_until_a_page_holds_a_state():
    state_bytes, token_bytes = 3 * (256 * 64 + 2 * 8 * 256) * 2 + 256 * 64 * 256 * 4, 2 * 8 * 128 * 2
    assert sized("Nemotron-H-56B-Base-8K").block_size == 16 * -(-state_bytes // (16 * token_bytes))


def test_a_hybrid_with_fewer_blocks_than_sequences_is_refused_though_its_length_fits():
    result = sized("Nemotron-H-56B-Base-8K", max_model_len=4096)
    assert (result.verdict, codes(result)[0]) == ("refused", "too_few_blocks_for_sequences")
    assert result.longest_model_len == 8192
    assert sized("Nemotron-H-56B-Base-8K", max_model_len=4096, max_num_seqs=result.num_blocks).verdict == "fits"


def test_a_checkpoint_that_asks_for_an_fp8_cache_gets_one():
    assert sized("nvidia/Llama-3.1-70B-Instruct-FP8").kv_needed_bytes * 2 == sized("llama-3.1-70b").kv_needed_bytes


def test_weight_offload_does_not_clamp_but_auto_does():
    offloaded = sized(WIDE, GIB, max_model_len=4096, cpu_offload_gb=2)
    assert (offloaded.verdict, offloaded.longest_model_len) == ("refused", 1616)
    clamped = sized(WIDE, GIB, max_model_len="auto")
    assert (clamped.verdict, clamped.max_model_len, codes(clamped)[0]) == ("clamped", 1616, "max_model_len_clamped")


@pytest.mark.parametrize("model", ["gemma-3-27b", "Nemotron-H-56B-Base-8K"])
def test_our_pool_needs_under_half_of_what_vllm_demands(model):
    ours, theirs = (sized(model, engine=engine, max_model_len=8192) for engine in ("kvdash", "vllm"))
    assert ours.kv_needed_bytes < theirs.kv_needed_bytes / 2


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    model=st.sampled_from(["gpt-oss-20b", "gemma-3-4b", "mistral-7b-v0.1", "llama-4-scout-17b-16e", "lfm2-1.2b"]),
    cache_mib=st.integers(1, 8000),
    pp=st.integers(1, 3),
    step_tokens=st.sampled_from([512, 3000]),
    version=st.sampled_from(["0.19", "0.33"]),
)
def test_the_longest_length_fits_and_one_more_does_not(model, cache_mib, pp, step_tokens, version):
    asked = {"pipeline_parallel_size": pp, "max_num_batched_tokens": step_tokens, "max_num_seqs": 1, "version": version}
    longest = sized(model, cache_mib * 2**20, **asked).longest_model_len
    assert not longest or sized(model, cache_mib * 2**20, max_model_len=longest, **asked).verdict == "fits"
    assert sized(model, cache_mib * 2**20, max_model_len=longest + 1, **asked).verdict == "refused"


@pytest.mark.parametrize(
    ("model", "asked", "words"),
    [
        ("qwen3-8b", {"block_size": 8}, "multiple of 16"),
        ("qwen3-8b", {"max_num_batched_tokens": 64, "max_num_seqs": 128}, "at least max_num_seqs"),
        ("qwen3-8b", {"max_num_batched_tokens": 2048, "enable_chunked_prefill": False}, "Without chunked prefill"),
        ("gpt-oss-20b", {"tensor_parallel_size": 16}, "cannot copy"),
        ("gpt-oss-20b", {"gpu": "T4"}, "capability 8.0"),
        ("qwen3-8b", {"gpu": "cpu"}, "GPUs only"),
        ("qwen3-8b", {"version": "newest!"}, "not a version"),
    ],
)
def test_what_vllm_rejects_before_it_looks_at_memory_is_bad_input(model, asked, words):
    with pytest.raises(InputError, match=words):
        ask(model, **asked)


def test_a_layer_with_a_smaller_page_takes_more_tokens_to_a_block():
    gemma_4_31b = {"model_type": "gemma4_text", "hidden_size": 5376, "num_hidden_layers": 60, "sliding_window": 1024}
    gemma_4_31b |= {"num_attention_heads": 32, "num_key_value_heads": 16, "hidden_size_per_layer_input": 0}
    gemma_4_31b |= {"attention_k_eq_v": True, "num_global_key_value_heads": 4}
    result = ask(gemma_4_31b, version="0.20.0", kv_cache_memory_bytes=50 * GIB, max_model_len=32768, memory_gib=200)
    # Ten layers to a block of 16 sliding tokens, or of 32 full ones. A public log has "~55k" for about 50 GB.
    assert (result.num_blocks, result.kv_tokens) == (20480, 54608)
    assert result.kv_needed_bytes == (32768 // 32 + 5 * ((1024 + 8192) // 16 + 1)) * 10 * 16 * 2 * 16 * 256 * 2
    tight = ask(gemma_4_31b, version="0.20.0", kv_cache_memory_bytes=result.kv_needed_bytes)
    assert tight.longest_model_len == 32768


@pytest.mark.parametrize("engine", ["vllm", "kvdash"])
def test_layers_that_borrow_a_cache_need_none(engine):
    def need(layers, borrowing):
        model = {"model_type": "gemma4_text", "num_hidden_layers": layers, "num_kv_shared_layers": borrowing}
        return ask(model, engine=engine).kv_needed_bytes

    assert need(30, 18) == need(12, 0)
