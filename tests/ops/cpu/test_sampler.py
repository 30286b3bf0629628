import math
from random import Random

import pytest
import torch

from kvdash_kernels.cpu.sampler import sample

VOCABULARY = 1301
DRAWS = 3000


def shares(logits, temperature=1.0, top_p=1.0, top_k=0, min_p=0.0):
    params, randoms = [(temperature, top_p, top_k, min_p)] * DRAWS, [Random(0)] * DRAWS
    tokens = sample(logits.repeat(DRAWS, 1), range(DRAWS), params, randoms)
    return {token: tokens.count(token) / DRAWS for token in set(tokens)}


def logits_of(probabilities):
    """All far below zero, which is what a vector's unused lanes hold."""
    logits = torch.full([VOCABULARY], -math.inf)
    logits[list(probabilities)] = torch.tensor(list(probabilities.values())).log() - 500
    return logits


@pytest.mark.parametrize(
    ("own", "kept"),
    [({}, 4), ({"top_k": 3}, 3), ({"top_k": 10**12}, 4), ({"top_p": 0.6}, 2), ({"top_p": 0}, 1), ({"min_p": 1}, 1)],
)
def test_tokens_are_drawn_from_every_part_of_the_vocabulary(own, kept):
    probabilities = {VOCABULARY - 1: 0.4, 0: 0.3, 512: 0.2, 511: 0.1}
    likeliest = dict(list(probabilities.items())[:kept])
    expected = {token: share / sum(likeliest.values()) for token, share in likeliest.items()}
    assert shares(logits_of(probabilities), **own) == pytest.approx(expected, abs=0.03)


def test_top_k_keeps_the_tokens_that_tie_with_its_last():
    assert set(shares(logits_of({1: 0.4, 2: 0.25, 3: 0.25, 4: 0.1}), top_k=2)) == {1, 2, 3}


def test_top_k_cuts_a_dense_distribution_at_its_place():
    logits = torch.randn(VOCABULARY, generator=torch.Generator().manual_seed(0))
    assert set(shares(logits, temperature=100, top_k=40)) == set(logits.topk(40).indices.tolist())
