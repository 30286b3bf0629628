import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.capacity.catalogue import model_names
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.layers import CompressedAttention, StateMixer, TokenMixer
from kvdash_inference.capacity.parallel import split_layers, tensor_parallel_obstacle
from kvdash_inference.engines.kvdash.layout import Group, plan_layout
from kvdash_inference.hardware.units import GIB
from support.shapes import WIDE, fit_on, shape_of

NEMOTRON_STATE_BYTES = 54 * 4 * (256 * 64 * 256 + 3 * (256 * 64 + 2 * 8 * 256))


def layout_of(shape, tp=1, pp=1, **others):
    return plan_layout(shape, EngineSettings(8192, tensor_parallel_size=tp, pipeline_parallel_size=pp, **others))


def held_bytes(shape, tokens, tp):
    """What a request must really hold, layer by layer, with no blocks."""
    mixers = [layer.mixer for layer in shape.layers]
    cached = sum(2 * cached_elements(m, tokens, tp) for m in mixers if isinstance(m, TokenMixer))
    stateful = (m for m in mixers if isinstance(m, StateMixer | CompressedAttention))
    return cached + sum(4 * (m.conv_elements(tp) + m.recurrent_elements(tp)) for m in stateful)


def cached_elements(mixer, tokens, tp):
    own = mixer.token_elements(tp) * min(tokens, mixer.window_tokens or tokens)
    if isinstance(mixer, CompressedAttention):
        return own + sum(tokens // mixer.ratio * dim for dim in mixer.compressed_dims)
    return own + (tokens * mixer.indexer.head_dim if mixer.indexer else 0)


@pytest.mark.parametrize("model", model_names())
def test_a_request_needs_at_most_a_tenth_more_than_it_holds(model):
    shape = shape_of(model)
    for tp in (size for size in (1, 2, 8) if not tensor_parallel_obstacle(shape, size)):
        layout = layout_of(shape, tp)
        for tokens in (8192, 8193, 131072):
            assert 1 <= layout.blocks_for_request(tokens) * layout.block_bytes / held_bytes(shape, tokens, tp) <= 1.1


@pytest.mark.parametrize(
    "model", ["gemma-3-4b", "Llama-4-Scout-17B-16E", "granite-4.0-h-tiny", "LFM2-1.2B", "Nemotron-H-56B-Base-8K"]
)
@pytest.mark.parametrize("pp", [1, 2, 3, 16])
def test_every_layer_has_a_place_of_its_own_on_its_stage(model, pp):
    shape = shape_of(model)
    layout = layout_of(shape, pp=pp)
    for number, stage in enumerate(layout.stages):
        assert sorted([*stage.pages, *stage.states]) == [n for n in stage.layers if shape.layers[n].mixer]
        assert len(set(stage.pages.values())) == len(stage.pages)
        for layer, page in stage.pages.items():
            assert layout.groups[page.group].layers[number][page.slot] == layer
            assert layout.groups[page.group].kind == shape.layers[layer].mixer.kind
            assert (page.slot + 1) * stage.page_bytes <= stage.block_bytes
        end_bytes = 0
        for state in stage.states.values():
            assert end_bytes <= state.conv_offset_bytes <= state.recurrent_offset_bytes - 4 * state.conv_elements
            end_bytes = state.recurrent_offset_bytes + 4 * state.recurrent_elements
        assert end_bytes <= layout.state_blocks * stage.block_bytes


def test_no_group_is_padded_with_layers_that_do_not_exist():
    groups = layout_of(shape_of("gemma-3-27b")).groups
    assert [(group.kind, len(group.layers[0])) for group in groups] == [("full", 2)] * 5 + [("sliding", 2)] * 26


def test_a_pipeline_divides_the_need_even_where_a_block_holds_one_layer():
    whole, halved = (fit_on("h100", "gemma-3-4b", pipeline_parallel_size=pp).kv_needed_bytes for pp in (1, 2))
    assert halved / whole == pytest.approx(3 / 5, abs=0.01)  # the second stage has three of the five full layers


def test_a_hybrids_state_comes_out_of_the_shared_pool_and_counts_in_the_fit():
    block_bytes = 10 * 16 * 2 * 8 * 128 * 2
    state_blocks = -(-NEMOTRON_STATE_BYTES // block_bytes)
    result = fit_on("B200", "Nemotron-H-56B-Base-8K", kv_cache_memory_bytes=GIB)
    assert result.kv_needed_bytes == (512 + state_blocks) * block_bytes
    assert result.longest_model_len == (GIB // block_bytes - 1 - state_blocks) * 16


def test_max_num_seqs_reserves_nothing():
    few, many = (
        fit_on("B200", "Nemotron-H-56B-Base-8K", kv_cache_memory_bytes=8 * GIB, max_num_seqs=n) for n in (1, 1024)
    )
    assert (few.num_blocks, few.kv_tokens, few.verdict) == (many.num_blocks, many.kv_tokens, "fits")


def test_latent_attention_caches_the_latent_whole_on_every_rank():
    needs = {fit_on("h100", "DeepSeek-V2-Lite", count=tp, max_model_len=1024).kv_needed_bytes for tp in (1, 2, 8)}
    assert needs == {27 * 1024 * (512 + 64) * 2}


def test_kv_heads_are_copied_once_there_are_more_ranks():
    needs = [fit_on("h100", "Qwen3-30B-A3B", count=tp, max_model_len=1024).kv_needed_bytes for tp in (2, 4, 8)]
    assert needs == [48 * 1024 * heads * 512 for heads in (2, 1, 1)]


def test_unchunked_prefill_holds_the_whole_prompt_in_every_layer():
    layout = layout_of(shape_of("Mistral-7B-v0.1"), enable_chunked_prefill=False)
    assert layout.blocks_for_request(32768) == 2048


def test_a_model_with_no_attention_needs_only_its_state():
    result = fit_on("h100", WIDE | {"model_type": "granitemoehybrid", "num_hidden_layers": 2}, max_model_len=1)
    assert result.kv_needed_bytes == pytest.approx(2 * 4 * (8192 * 256 + 3 * 8704), rel=0.01)
    assert result.longest_model_len == 8192


def test_the_remainder_of_layers_goes_to_the_stages_before_the_last():
    assert [len(span) for span in split_layers(62, 4)] == [15, 16, 16, 15]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(["sliding", "chunked"]), st.integers(1, 40), st.integers(1, 9), st.integers(1, 150))
def test_the_peak_covers_a_step_to_the_end_of_any_block(kind, window, block_size, tokens):
    def reads(query, key):
        return query - key < window if kind == "sliding" else query // window == key // window

    group, held = Group(kind, window), []
    for start in range(tokens):
        stop = min(tokens, (start // block_size + 1) * block_size)
        first = next(key for key in range(start + 1) if reads(start, key))
        held.append(len({key // block_size for key in range(first, stop)}))
        assert group.first_needed_token(start) == first
    assert max(held) <= group.peak_blocks(tokens, block_size) <= max(held) + 1
