"""Properties of the real scheduler on random layouts and traffic."""

import random

import pytest

from kvdash_inference.engines.kvdash.layout import Group, PoolLayout
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Scheduler
from support.memory import SimulatedMemory

LIMIT = 90
CASES = 150


def random_layout(rng):
    groups = [Group("full")] * rng.choice([0, 1, 1, 2])
    groups += [Group("sliding", rng.randint(1, 20))] * rng.choice([0, 0, 1, 3])
    groups += [Group("chunked", rng.choice([8, 11]))] * (rng.random() < 0.15)
    state_blocks = rng.choice([0, 0, 1, 5]) if groups else 2
    return PoolLayout(rng.choice([1, 2, 4, 8]), tuple(groups), (), state_blocks, chunked_prefill=rng.random() < 0.8)


def random_scheduler(rng, layout, usable_blocks, **settings):
    defaults = {
        "max_num_seqs": rng.choice([2, 8, 8]),
        "max_num_batched_tokens": rng.choice([8, 13, 64, 256]),
        "enable_prefix_caching": rng.random() < 0.8,
        "enable_chunked_prefill": layout.chunked_prefill,
        "max_model_len": LIMIT,
    }
    host_blocks = rng.choice([0, 3, usable_blocks, 40 * usable_blocks])
    return Scheduler(layout, usable_blocks + 1, host_blocks, **defaults | settings)


def random_memory(rng, scheduler):
    return SimulatedMemory(scheduler, rng if rng.random() < 0.5 else None)


def random_request(rng, length, earlier=()):
    """Often a repeat, a fork or the next turn of an earlier request."""
    base = rng.choice(earlier).tokens if earlier and rng.random() < 0.8 else []
    base = base[: rng.choice([len(base), rng.randint(0, len(base))])]
    prompt_length = min(length - 1, max(1, len(base) + rng.randint(0, 12)))
    prompt = (base + [rng.randrange(3) for _ in range(prompt_length)])[:prompt_length]
    return Request(prompt, length - prompt_length, salt=rng.choice([b"", b"", b"", b"other"]))


def assert_nothing_leaked(scheduler):
    occupancy = scheduler.occupancy()
    assert (occupancy.active_blocks, occupancy.running, occupancy.waiting) == (0, 0, 0)
    for pool in scheduler.tiers.device, scheduler.tiers.host:
        indexed = [entry for index in pool.index.values() for entry in index.values()]
        blocks = [block for entry in indexed for block in entry.blocks]
        assert set(indexed) == set(pool.evictable)
        assert len(set(blocks)) == len(blocks) == pool.cached_blocks == pool.total_blocks - pool.free_blocks
        assert not any(pool.active_by_kind.values())


def run_traffic(rng):
    layout = random_layout(rng)
    scheduler = random_scheduler(rng, layout, int(layout.blocks_for_request(rng.randint(20, 60)) * rng.uniform(1, 3)))
    memory, requests = random_memory(rng, scheduler), []
    while len(requests) < 14 or scheduler.has_work:
        if len(requests) < 14 and (not scheduler.has_work or rng.random() < 0.2):
            requests.append(random_request(rng, rng.randint(2, min(60, scheduler.max_model_len)), requests))
            scheduler.add(requests[-1])
            continue
        memory.step(meanwhile=lambda: rng.random() < 0.02 and scheduler.abort(rng.choice(requests)))
        assert len(memory.steps) < 2000
    assert all(request.finished for request in requests)
    assert_nothing_leaked(scheduler)
    return memory


def test_every_chunk_reads_its_own_tokens_through_hits_preemption_and_host_trips():
    runs = [run_traffic(random.Random(seed)) for seed in range(CASES)]

    steps = [step for run in runs for step in run.steps]
    for kind in ("evictions", "states", "stores", "loads"):
        assert sum(bool(getattr(step.copies, kind)) for step in steps) > 50
    assert sum(bool(step.drafts and step.copies.states) for step in steps) > 50
    assert sum(run.scheduler.occupancy().preemptions for run in runs) > 50


def test_the_longest_granted_request_completes_and_one_more_token_is_refused():
    for rng in map(random.Random, range(CASES)):
        layout = random_layout(rng)
        usable_blocks = layout.blocks_for_request(rng.randint(2, LIMIT)) + rng.randint(0, 1)
        longest = layout.longest_request(usable_blocks, LIMIT)
        scheduler = random_scheduler(rng, layout, usable_blocks)
        memory = random_memory(rng, scheduler)

        with pytest.raises(InputError, match=rf"\b{longest}\b.*\b{longest + 1}\b"):
            scheduler.add(random_request(rng, longest + 1))
        [first] = memory.run(random_request(rng, longest))
        [second] = memory.run(Request(first.tokens[:-1], 1, first.salt))

        assert len(first.tokens) == len(second.tokens) == longest
        assert scheduler.occupancy().preemptions == 0
        assert_nothing_leaked(scheduler)


def test_the_promised_number_of_full_length_requests_decode_together_without_preemption():
    for rng in map(random.Random, range(CASES // 2)):
        layout, ref_count, length = random_layout(rng), rng.randint(2, 4), rng.randint(50, 70)
        usable_blocks = ref_count * layout.blocks_for_request(length)
        scheduler = random_scheduler(rng, layout, usable_blocks, max_num_seqs=8, max_num_batched_tokens=256)
        memory = random_memory(rng, scheduler)
        prompts = [[rng.randrange(2) for _ in range(rng.randint(1, 12))] for _ in range(ref_count)]

        memory.run(*(Request(prompt, length - len(prompt)) for prompt in prompts))

        assert max(len(step.sampled) for step in memory.steps) == ref_count
        assert scheduler.occupancy().preemptions == 0


def test_the_promise_holds_for_long_prompts_over_a_cache_that_is_already_full():
    for rng in map(random.Random, range(CASES // 5)):
        layout, ref_count, length = random_layout(rng), rng.randint(2, 4), rng.randint(20, 60)
        scheduler = random_scheduler(rng, layout, ref_count * layout.blocks_for_request(length), max_num_seqs=8)
        memory, earlier = random_memory(rng, scheduler), []

        for _ in range(3):
            earlier += memory.run(*(random_request(rng, length, earlier) for _ in range(ref_count)))

        assert scheduler.occupancy().preemptions == 0
