import numpy as np
import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from kvdash_inference.engine.sampling import (
    NO_TOKEN,
    Sampler,
    SamplingParams,
    sample,
    sample_with_kernel,
    sample_with_torch,
)


def random_logits(rows, vocabulary):
    return 2 * torch.randn(rows, vocabulary, generator=torch.Generator().manual_seed(0))


def tokens_of(logits, samplers):
    return [token for token, _ in sample(logits.clone(), samplers)]


@pytest.mark.parametrize("draw", [sample_with_kernel, sample_with_torch])
@pytest.mark.parametrize("vocabulary", [24, 23])
@pytest.mark.parametrize(
    ("cut", "warpers"),
    [
        ({}, []),
        ({"top_k": 4}, [TopKLogitsWarper(4)]),
        ({"top_p": 0.7}, [TopPLogitsWarper(0.7)]),
        ({"min_p": 0.2}, [MinPLogitsWarper(0.2)]),
        ({"top_k": 6, "top_p": 0.8}, [TopKLogitsWarper(6), TopPLogitsWarper(0.8)]),
    ],
)
def test_draws_follow_the_distribution_that_transformers_leaves(draw, vocabulary, cut, warpers):
    draws = 4000
    logits = scores = random_logits(1, vocabulary)
    for warper in [TemperatureLogitsWarper(1.5), *warpers]:
        scores = warper(None, scores)
    expected = scores.softmax(1)[0]

    samplers = [Sampler(SamplingParams(temperature=1.5, seed=seed, **cut), []) for seed in range(draws)]
    tokens = draw(logits.repeat(draws, 1), list(range(draws)), samplers)
    seen = torch.bincount(torch.tensor(tokens), minlength=vocabulary) / draws

    assert seen[expected == 0].sum() == 0
    assert ((seen - expected).abs() <= 4 * (expected * (1 - expected) / draws).sqrt()).all()


def test_a_seeded_request_draws_the_same_alone_and_in_a_batch():
    logits = random_logits(3, 512)
    params = SamplingParams(temperature=1, top_p=0.9, seed=7)
    alone, batched = Sampler(params, []), Sampler(params, [])
    mates = [Sampler(SamplingParams(), []), Sampler(SamplingParams(temperature=2), [])]

    for _ in range(20):
        greedy, _, seeded = tokens_of(logits, [*mates, batched])
        assert [seeded] == tokens_of(logits[2:], [alone])
        assert greedy == logits[0].argmax()


def test_rows_with_different_cuts_are_drawn_by_torch_as_each_is_alone():
    cuts = [{}, {"top_k": 2}, {"top_k": 300, "top_p": 0.3}, {"top_k": 2**62}, {"min_p": 1}, {"top_p": 1e-60}] * 7
    logits, rows = random_logits(len(cuts), 512), list(range(len(cuts)))

    def samplers():
        return [Sampler(SamplingParams(temperature=1, seed=row, **cuts[row]), []) for row in rows]

    alone = [sample_with_torch(logits, [row], [sampler])[0] for row, sampler in enumerate(samplers())]
    assert sample_with_torch(logits.clone(), rows, samplers()) == alone
    assert alone[4:6] == logits[4:6].argmax(1).tolist()


@pytest.mark.parametrize("cut", [{}, {"top_p": 0.5, "top_k": 3}, {"min_p": 0.1}])
@pytest.mark.parametrize(("places", "number"), [(0, torch.nan), (300, torch.nan), (515, torch.inf), (..., -torch.inf)])
def test_a_row_with_no_finite_maximum_gets_no_token_and_its_neighbour_does(places, number, cut):
    logits = random_logits(2, 516)
    logits[1, places], logits[0, 1:] = number, -torch.inf
    samplers = [Sampler(SamplingParams(temperature=1, **cut), [])] * 2

    assert tokens_of(logits, [Sampler(SamplingParams(), [])] * 2) == [0, NO_TOKEN]
    for draw in (sample_with_kernel, sample_with_torch):
        assert draw(logits.clone(), [0, 1], samplers) == [0, NO_TOKEN]


def test_repetition_penalty_is_that_of_transformers():
    logits, prompt = random_logits(1, 64), list(range(0, 64, 3))
    expected = RepetitionPenaltyLogitsProcessor(1.7)(torch.tensor([prompt]), logits.clone())

    Sampler(SamplingParams(repetition_penalty=1.7), prompt).penalise(logits[0])

    torch.testing.assert_close(logits, expected)


def test_frequency_penalty_grows_with_each_use_and_presence_penalty_does_not():
    logits = torch.tensor([[3.0, 1.5, 0.0]])

    def first_four(**penalty):
        sampler = Sampler(SamplingParams(**penalty), prompt=[0, 0, 0])
        return [tokens_of(logits, [sampler])[0] for _ in range(4)]

    assert first_four(frequency_penalty=1) == [0, 0, 1, 0]
    assert first_four(presence_penalty=1) == [0, 0, 0, 0]
    assert first_four(presence_penalty=2) == [0, 1, 0, 0]


def test_logprobs_are_the_models_own_whatever_the_bias():
    logits = torch.tensor([[0.5, 0.3, 0.2]]).log()

    [(token, logprobs)] = sample(logits, [Sampler(SamplingParams(logit_bias={2: 100}, logprobs=1), [])])

    assert token == 2
    assert logprobs.chosen == pytest.approx(torch.tensor(0.2).log())
    assert logprobs.top == [(0, pytest.approx(torch.tensor(0.5).log()))]


class Counting:
    """Allows only the token after the last one."""

    last = 30

    def accept(self, token_id):
        self.last = token_id

    def allowed(self, drafts=()):
        return np.packbits(np.arange(64)[None] == self.last + 1, axis=1, bitorder="little").view(np.int32)


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_mask_follows_the_last_token_and_outweighs_a_bias(temperature):
    sampler = Sampler(SamplingParams(temperature=temperature, logit_bias={2: 100}), [], Counting())

    assert [tokens_of(random_logits(1, 50), [sampler])[0] for _ in range(3)] == [31, 32, 33]
