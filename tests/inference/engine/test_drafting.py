"""Prompt lookup saves steps, and changes neither a token nor its chance."""

import random
from collections import Counter
from itertools import islice, product

import pytest
import torch

from kvdash_inference.engine.drafting.drafter import NgramDrafter
from kvdash_inference.engine.drafting.lookup import LONGEST_MATCH, PromptLookup
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.scheduling.request import Request
from support.architectures import FAMILIES
from support.checkpoints import random_prompts, tiny
from support.engines import assert_as_transformers, complete, draft_from, finish, free_drafts, started, token_ids
from support.traffic import assert_as_alone, run_traffic

DRAFTS = {"spec_method": "ngram"}


def test_a_draft_follows_the_latest_of_the_longest_matches():
    rng = random.Random(0)
    for _ in range(200):
        text, lookup = rng.choices([0, 0xD800, 150_000], k=rng.randint(1, 60)), PromptLookup()
        lookup.extend(text)
        lengths_and_ends = product(range(1, LONGEST_MATCH + 1), range(1, len(text)))
        matches = [(n, end) for n, end in lengths_and_ends if n <= end and text[end - n : end] == text[-n:]]

        if matches:
            assert lookup.drafts(5) == (text[max(matches)[1] :] * 5)[:5]
        else:
            assert next(lookup.chances()) == 0


def test_a_lookup_learns_whether_its_text_repeats():
    def chance_of_eight(tokens):
        lookup = PromptLookup()
        for token in [*tokens, *range(100, 110), *range(100, 104)]:
            lookup.extend([token])
        return list(islice(lookup.chances(), 8))[-1]

    repeated = [token for first in range(0, 100, 20) for token in list(range(first, first + 20)) * 2]
    assert (
        chance_of_eight(repeated)
        > 3 * chance_of_eight([])
        > 3 * chance_of_eight(random.Random(0).choices(range(4), k=900))
    )


@pytest.mark.parametrize(
    ("draft_cost", "neighbours", "drafted"), [(0.001, 0, 15), (0.95, 0, 0), (0.001, 1, 15), (0.05, 1, 0)]
)
def test_drafts_are_made_only_where_they_were_timed_to_pay_and_slow_no_neighbour(draft_cost, neighbours, drafted):
    drafter = NgramDrafter(draft_tokens=15, step_rows=64)
    requests = [Request([1, 2, 3] * 20, 99), *[Request(range(60), 99)] * neighbours]
    for drafts in [0, *range(1, 16)] * 5:
        drafter.costs.observe(len(requests), drafts, 1 + drafts * draft_cost)

    drafts = drafter.propose(requests).get(requests[0], [])

    assert drafts == ([1, 2, 3] * 5)[:drafted]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_transformers_tokens_with_right_and_wrong_drafts(family, monkeypatch):
    prompts = random_prompts(5, 21)
    with started(tiny(family), requests=2, **DRAFTS) as engine:
        draft_from(monkeypatch, complete(engine, prompts, 40), wrong_every=7)
        generations = complete(engine, prompts, 40, salt=b"again")

    assert 20 < engine.outputs.accepted_draft_tokens < engine.outputs.draft_tokens
    assert_as_transformers(tiny(family), generations)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "nemotron_h"])
@pytest.mark.parametrize("overlaps", [False, True])
def test_seeded_requests_get_the_very_tokens_that_they_get_without_drafts(family, overlaps, monkeypatch):
    free_drafts(monkeypatch)
    pool = {"pool_tokens": 80, "block_size": 4, "kv_offloading_size": 0.001}
    with started(FAMILIES[family], async_scheduling=overlaps, **pool, **DRAFTS) as engine:
        generations = run_traffic(engine, random.Random(0))

    assert 0 < engine.outputs.accepted_draft_tokens < engine.outputs.draft_tokens
    assert engine.scheduler.occupancy().active_blocks == 0
    assert_as_alone(FAMILIES[family], generations, block_size=4)


def test_drawn_texts_have_the_distribution_that_transformers_gives(monkeypatch):
    free_drafts(monkeypatch)
    model, prompt, length, draws = tiny("llama"), [0, 1] * 10, 6, 800
    params = {"max_tokens": length, "temperature": 1, "logit_bias": {0: 50.0, 1: 50.0}}
    generations = [Generation(prompt, SamplingParams(**params, seed=seed)) for seed in range(draws)]
    with started(model, requests=2, **DRAFTS) as engine:
        for first in range(0, draws, 8):
            engine.add(*generations[first : first + 8])
            finish(engine)

    seen, chi_squared = Counter(tuple(token_ids(each)) for each in generations), 0
    for text in product((0, 1), repeat=length):
        expected = draws * model.logits(prompt, list(text))[:, :2].softmax(1)[torch.arange(length), text].prod()
        chi_squared += (seen[text] - expected) ** 2 / expected
    assert 100 < engine.outputs.accepted_draft_tokens < engine.outputs.draft_tokens - 100
    # The 99.9th percentile with 63 degrees of freedom.
    assert chi_squared < 103


@pytest.mark.parametrize("settings", [{}, {"max_num_seqs": 1}])
def test_a_text_that_repeats_takes_few_steps_to_the_last_token_that_is_granted(settings, monkeypatch):
    free_drafts(monkeypatch)
    with started(FAMILIES["llama"], pool_tokens=192, **settings, **DRAFTS) as engine:
        assert engine.generate([[7] * 40], SamplingParams(152, logit_bias={7: 100})) == [[7] * 152]

    assert engine.scheduler.work.steps < 20
