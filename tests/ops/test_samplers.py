"""Each back end's sampler, against transformers."""

import math

import numpy as np
import pytest
import torch
from transformers import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from kvdash_kernels import load_sampler
from kvdash_kernels.sampling import NO_TOKEN, SEED_MODULUS, Draws, SamplingBatch

CPU = torch.device("cpu")
VOCABULARY = 1301
DRAWS = 3000

pytestmark = pytest.mark.parametrize("backend", ["reference", "cpu"])


def draw(backend, logits, temperature=1.0, top_p=1.0, top_k=0, min_p=0.0):
    rows = len(logits)
    params = np.tile(np.float32([temperature, top_p, top_k, min_p]), (rows, 1))
    draws = Draws(np.arange(rows), params, np.random.default_rng(0).integers(1, SEED_MODULUS, rows))
    return load_sampler(backend, CPU).sample(logits.clone(), SamplingBatch(draws=draws))[0]


def shares(backend, logits, draws=DRAWS, **params):
    return torch.bincount(draw(backend, logits.expand(draws, -1), **params), minlength=len(logits)) / draws


def random_logits(*shape):
    return 2 * torch.randn(shape, generator=torch.Generator().manual_seed(0))


def logits_of(probabilities):
    """All far below zero, which is what a vector's unused lanes hold."""
    logits = torch.full([VOCABULARY], -math.inf)
    logits[list(probabilities)] = torch.tensor(list(probabilities.values())).log() - 500
    return logits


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
def test_draws_follow_the_distribution_that_transformers_leaves(backend, cut, warpers):
    logits = scores = random_logits(1, 23)
    for warper in [TemperatureLogitsWarper(1.5), *warpers]:
        scores = warper(None, scores)
    expected = scores.softmax(1)[0]

    seen = shares(backend, logits[0], temperature=1.5, **cut)

    assert ((seen - expected).abs() <= 4 * (expected * (1 - expected) / DRAWS).sqrt()).all()


@pytest.mark.parametrize(
    ("cut", "kept"),
    [({}, 4), ({"top_k": 3}, 3), ({"top_k": 10**12}, 4), ({"top_p": 0.6}, 2), ({"top_p": 0}, 1), ({"min_p": 1}, 1)],
)
def test_tokens_are_drawn_from_every_part_of_the_vocabulary(backend, cut, kept):
    probabilities = {VOCABULARY - 1: 0.4, 0: 0.3, 512: 0.2, 511: 0.1}

    seen = shares(backend, logits_of(probabilities), draws=100, **cut)

    assert set(seen.nonzero()[:, 0].tolist()) == set(list(probabilities)[:kept])


def test_top_k_keeps_the_tokens_that_tie_with_its_last(backend):
    seen = shares(backend, logits_of({1: 0.4, 2: 0.25, 3: 0.25, 4: 0.1}), draws=100, top_k=2)

    assert seen.nonzero()[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("top_k", [5, 40, 70])
def test_top_k_cuts_a_dense_distribution_at_its_place(backend, top_k):
    logits = random_logits(VOCABULARY)

    seen = shares(backend, logits, draws=700, temperature=100, top_k=top_k)

    assert set(seen.nonzero()[:, 0].tolist()) == set(logits.topk(top_k).indices.tolist())


@pytest.mark.parametrize("cut", [{}, {"top_p": 0.5, "top_k": 3}, {"min_p": 0.1}])
@pytest.mark.parametrize(("places", "number"), [(0, torch.nan), (300, torch.nan), (515, torch.inf), (..., -torch.inf)])
def test_a_row_with_no_finite_maximum_gets_no_token_and_its_neighbour_does(backend, places, number, cut):
    logits = random_logits(2, 516)
    logits[1, places], logits[0, 1:] = number, -torch.inf

    assert load_sampler(backend, CPU).most_likely(logits).tolist() == [0, NO_TOKEN]
    assert draw(backend, logits, **cut).tolist() == [0, NO_TOKEN]
