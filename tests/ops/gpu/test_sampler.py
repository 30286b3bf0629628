"""Given the same seeds, the Triton sampler chooses the very tokens of the reference."""

import numpy as np
import pytest
import torch

from kvdash_kernels import load_sampler
from kvdash_kernels.gpu import sampler
from kvdash_kernels.gpu.kernels import sampling
from kvdash_kernels.sampling import NO_TOKEN, SEED_MODULUS, Draws, Masks, Penalties, Reports, SamplingBatch
from support.gpu import DEVICE, IS_INTERPRETED

VOCABULARY = 700
# Temperature, top-p, top-k and min-p.
CUTS = [(1, 1, 0, 0), (0.7, 0.9, 0, 0), (2, 1, 40, 0), (2, 0.8, 20, 0.1), (1, 0, 0, 0), (1e-5, 1, 1e12, 1)]


@pytest.fixture(autouse=True)
def several_tiles(monkeypatch):
    monkeypatch.setattr(sampler, "_ENTRIES_AT_ONCE", 100)
    if IS_INTERPRETED:
        monkeypatch.setattr(sampling, "_DRAW_TILE", 256)


def random_logits(rows, dtype=torch.float32):
    return (2 * torch.randn(rows, VOCABULARY, generator=torch.Generator().manual_seed(0))).to(dtype).float()


def sample_alike(logits, batch):
    ours = load_sampler("gpu", torch.device(DEVICE)).sample(logits.to(DEVICE, copy=True), batch)
    expected = load_sampler("reference", torch.device("cpu")).sample(logits.clone(), batch)
    torch.testing.assert_close(ours, expected, check_device=False)
    return expected[0].tolist()


def draws_of(rows, cuts):
    return Draws(np.array(rows), np.float32(cuts), np.random.default_rng(0).integers(1, SEED_MODULUS, len(cuts)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn], ids=["distinct", "tied"])
def test_every_cut_beside_a_greedy_row(dtype):
    cuts = CUTS * 2
    sample_alike(random_logits(len(cuts) + 1, dtype), SamplingBatch(draws=draws_of(range(1, len(cuts) + 1), cuts)))


def test_the_extreme_seeds_draw_the_first_and_the_last_token_that_is_kept():
    logits = torch.full((2, VOCABULARY), -torch.inf)
    logits[:, [300, 400, 600]] = 1.0
    draws = draws_of([0, 1], [(1, 1, 5, 0)] * 2)._replace(seeds=np.array([1, SEED_MODULUS - 1]))

    assert sample_alike(logits, SamplingBatch(draws=draws)) == [300, 600]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_row_with_no_finite_maximum_gets_no_token():
    logits = random_logits(3)
    logits[0, 300], logits[1, -1], logits[2] = torch.nan, torch.inf, -torch.inf

    assert sample_alike(logits, SamplingBatch(draws=draws_of(range(3), CUTS[1:4]))) == [NO_TOKEN] * 3


def test_penalties_and_masks_change_the_logits_as_the_reference_does():
    random, logits = np.random.default_rng(0), random_logits(3)
    entries = np.float32([random.permutation(VOCABULARY)[:230], *random.uniform(0.5, 2, (2, 230))]).T.copy()
    penalties = Penalties(np.array([0, 70, 70, 230]), entries)
    masks = Masks(np.array([2, 1]), random.integers(-(2**31), 2**31, (2, -(-VOCABULARY // 32)), np.int32))
    ours, expected = logits.to(DEVICE, copy=True), logits.clone()

    for backend, changed in (("gpu", ours), ("reference", expected)):
        load_sampler(backend, changed.device).sample(changed, SamplingBatch(penalties, masks))

    torch.testing.assert_close(ours.cpu(), expected)
    sample_alike(logits, SamplingBatch(penalties, masks, reports=Reports(np.array([0, 2]), [3, 0])))
