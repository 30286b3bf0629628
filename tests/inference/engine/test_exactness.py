"""Whatever the scheduler and the two tiers do to a request, every family gives transformers' tokens."""

import pytest

from support.architectures import FAMILIES
from support.checkpoints import random_prompts, tiny
from support.engines import assert_as_transformers, complete, finish, greedy, started, token_ids

HOST_TIER_GIB = 0.02


@pytest.fixture(params=FAMILIES)
def model(request):
    return tiny(request.param)


def crowd(engine):
    """Requests that all start, and then outgrow the pool."""
    generations = complete(engine, random_prompts(5, 9, 14, 3, 11), max_tokens=70)
    occupancy = engine.scheduler.occupancy()
    assert occupancy.preemptions > 0
    assert occupancy.active_blocks == 0
    return generations, occupancy


@pytest.mark.parametrize(("block_size", "step_tokens"), [(16, 32), (5, 13)])
def test_requests_that_join_a_running_batch_cross_chunk_block_and_window_edges(model, block_size, step_tokens):
    generations = [greedy(prompt, 18) for prompt in random_prompts(1, 15, 16, 17, 32, 33, 97)]
    with started(model, requests=7, block_size=block_size, max_num_batched_tokens=step_tokens) as engine:
        for generation in generations:
            engine.add(generation)
            engine.step()
        finish(engine)
    assert_as_transformers(model, generations)


def test_prompts_may_be_computed_whole(model):
    with started(model, enable_chunked_prefill=False, enable_prefix_caching=False) as engine:
        assert_as_transformers(model, complete(engine, random_prompts(130, 2, 50)))


def test_a_next_turn_reuses_its_prefix_and_another_user_does_not(model):
    opening, question = random_prompts(70, 9)
    with started(model, requests=8) as engine:
        [first] = complete(engine, [opening], salt=b"ada")
        conversation = [*opening, *token_ids(first), *question]
        [own] = complete(engine, [conversation], salt=b"ada")
        [other] = complete(engine, [conversation], salt=b"bob")
    assert (own.cached_tokens >= 64, other.cached_tokens) == (True, 0)
    assert_as_transformers(model, [first, own, other])


def test_a_preempted_request_is_computed_again(model):
    with started(model, pool_tokens=96, requests=2) as engine:
        generations, occupancy = crowd(engine)
    assert occupancy.recomputed_tokens > 0
    assert_as_transformers(model, generations)


def test_a_preempted_request_comes_back_from_the_host_tier_and_nothing_is_computed_again(model):
    with started(model, pool_tokens=96, requests=2, kv_offloading_size=HOST_TIER_GIB) as engine:
        generations, occupancy = crowd(engine)
    assert occupancy.recomputed_tokens == 0
    assert_as_transformers(model, generations)


def test_an_evicted_prefix_comes_back_from_the_host_tier(model):
    openings, [question] = random_prompts(*[70] * 6), random_prompts(9, seed=1)
    with started(model, pool_tokens=128, requests=2, kv_offloading_size=HOST_TIER_GIB) as engine:
        firsts = [complete(engine, [opening])[0] for opening in openings]
        seconds = complete(engine, [[*first.prompt, *token_ids(first), *question] for first in firsts[:3]])
        assert engine.scheduler.occupancy().host_cached_tokens >= 3 * 64
    assert_as_transformers(model, seconds)


@pytest.mark.parametrize("family", ["gemma3_text", "deepseek_v2", "qwen3_next", "nemotron_h"])
def test_at_16_bits_a_crowded_pool_gives_the_tokens_of_a_roomy_one(family):
    """Blocks pass between attention and float32 state, whose bytes are anything at all when read as 16 bits."""
    with started(
        tiny(family), dtype="bfloat16", pool_tokens=96, requests=2, kv_offloading_size=HOST_TIER_GIB
    ) as engine:
        crowded, _ = crowd(engine)
    with started(tiny(family), dtype="bfloat16", requests=5) as engine:
        roomy = complete(engine, [generation.prompt for generation in crowded], max_tokens=70)
    assert list(map(token_ids, crowded)) == list(map(token_ids, roomy))
