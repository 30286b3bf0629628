import numpy as np
import pytest
import torch
from transformers import RepetitionPenaltyLogitsProcessor

from kvdash_inference.engine.parallel_state import ParallelState
from kvdash_inference.engine.rank_sampler import RankSampler
from kvdash_inference.engine.sampling import Sampler, SamplingParams
from kvdash_inference.engine.sampling_batch import sampling_batch
from kvdash_kernels import load_sampler
from kvdash_kernels.sampling import SEED_MODULUS
from support.engines import Counting


@pytest.fixture(params=["reference", "cpu"])
def sample(request):
    def run(logits, samplers, position=0, drafts=()):
        rank = RankSampler(load_sampler(request.param, logits.device), ParallelState(), logits.shape[1])
        rank.start(logits, len(logits), sampling_batch(samplers, np.full(len(logits), position), drafts))
        return rank.collect()

    return run


def random_logits(rows, vocabulary):
    return 2 * torch.randn(rows, vocabulary, generator=torch.Generator().manual_seed(0))


def continuation(sample, logits, sampler, length):
    tokens = []
    for position in range(length):
        tokens += sample(logits.clone(), [sampler], position).token_ids
        sampler.accept(tokens[-1])
    return tokens


def test_a_seeded_request_draws_the_same_alone_and_in_a_batch(sample):
    logits = random_logits(3, 512)
    params = SamplingParams(temperature=1, top_p=0.9, seed=7)
    batch = [Sampler(each, []) for each in (SamplingParams(), SamplingParams(temperature=2), params)]

    greedy, _, seeded = zip(*(sample(logits.clone(), batch, at).token_ids for at in range(20)), strict=True)

    assert list(seeded) == continuation(sample, logits[2:], Sampler(params, []), 20)
    assert len(set(seeded)) > 5
    assert set(greedy) == {logits[0].argmax().item()}


def test_seeds_are_even_and_independent_along_a_request_and_between_neighbouring_ones():
    def shares(seed):
        sampler = Sampler(SamplingParams(temperature=1, seed=seed), [])
        return sampling_batch([sampler] * 2000, np.arange(2000)).draws.seeds / SEED_MODULUS

    table = np.stack([shares(seed) for seed in range(20)])
    for first, second in ((table[:, ::2], table[:, 1::2]), (table[::2], table[1::2])):
        seen = np.histogram2d(first.ravel(), second.ravel(), bins=10, range=[[0, 1]] * 2)[0]
        # The 99.9th percentile of chi-squared with 99 degrees of freedom.
        assert ((seen - seen.mean()) ** 2 / seen.mean()).sum() < 148


def test_repetition_penalty_is_that_of_transformers_also_after_each_draft(sample):
    logits, prompt, drafts = random_logits(5, 64), [*range(0, 64, 3), 3], [3, 4, 4]
    penalise = RepetitionPenaltyLogitsProcessor(1.7)
    expected = [penalise(torch.tensor([[*prompt, 1, *drafts[:n]]]), logits[[n + 1]]) for n in range(4)]
    expected.insert(0, logits[[0]])
    sampler = Sampler(SamplingParams(repetition_penalty=1.7), prompt)
    sampler.accept(1)

    sample(logits, [Sampler(SamplingParams(), []), sampler], drafts=[(), drafts])

    torch.testing.assert_close(logits, torch.cat(expected))


def test_a_bias_is_added_after_the_repetition_penalty_and_does_not_count_as_a_use(sample):
    logits = torch.tensor([[4.0, 4.0, 4.0]])

    sample(logits, [Sampler(SamplingParams(repetition_penalty=2, logit_bias={0: 1, 1: 1}), [0])])

    assert logits.tolist() == [[3, 5, 4]]


def test_frequency_penalty_grows_with_each_use_and_presence_penalty_does_not(sample):
    def first_four(**penalty):
        sampler = Sampler(SamplingParams(**penalty), prompt=[0, 0, 0])
        return continuation(sample, torch.tensor([[3.0, 1.5, 0.0]]), sampler, 4)

    assert first_four(frequency_penalty=1) == [0, 0, 1, 0]
    assert first_four(presence_penalty=1) == [0, 0, 0, 0]
    assert first_four(presence_penalty=2) == [0, 1, 0, 0]


def test_logprobs_are_the_models_own_whatever_the_bias_and_as_many_as_each_request_asks(sample):
    logits = torch.tensor([[0.5, 0.3, 0.2]] * 3).log()
    asked = [{}, {"logit_bias": {2: 100}, "logprobs": 1}, {"logprobs": 20}]

    tokens, logprobs = sample(logits, [Sampler(SamplingParams(**each), []) for each in asked])

    assert (tokens, list(logprobs)) == ([0, 2, 0], [1, 2])
    assert logprobs[1].chosen == pytest.approx(np.log(0.2))
    assert logprobs[1].top == [(0, pytest.approx(np.log(0.5)))]
    assert list(logprobs[2].top_ids) == [0, 1, 2]


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_mask_follows_the_last_token_and_outweighs_a_bias(sample, temperature):
    sampler = Sampler(SamplingParams(temperature=temperature, logit_bias={2: 100}), [], Counting(30, 50))

    assert continuation(sample, random_logits(1, 50), sampler, 3) == [31, 32, 33]
