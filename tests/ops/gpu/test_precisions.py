"""In a narrow format the back end must stay about as close to float32 as the reference does in that format."""

import pytest
import torch

from kvdash_kernels import ops
from support.gpu import DEVICE, FP8, HALF, IS_INTERPRETED, LAYERS, PublishedBench
from support.operations import PREFIX_HITS, SHARING_STEPS, SUBLAYERS, Bench

STEPS = ((19, 1), (1, 1))


def assert_as_accurate_as_reference(bench_type, sublayer, steps, dtype=HALF, hits=(), **options):
    def logits(name, dtype, device="cpu"):
        bench = bench_type(name, dtype, device=device, **options)
        layer = sublayer(bench)
        return layer, bench.play(bench.model(layer, ops.Add()), steps, hits)

    layer, exact = logits("reference", torch.float32)
    ours, theirs = ((logits(*run)[1] - exact).abs().mean(1) for run in (("gpu", dtype, DEVICE), ("reference", dtype)))
    # Rounding may flip a router's choice for a token here and there.
    worst = 0.75 if isinstance(layer, ops.FusedMoe) else 1.0
    assert ours.isfinite().all()
    assert ours.median() < 2 * theirs.median()
    assert ours.quantile(worst) < 4 * theirs.quantile(worst)


@pytest.mark.parametrize("sublayer", ["attention", "gelu mlp with biases", "experts", "latent attention"])
def test_int8_weights(sublayer):
    assert_as_accurate_as_reference(Bench, SUBLAYERS[sublayer], STEPS, int8=True)


@pytest.mark.parametrize("sublayer", ["sliding attention with a soft cap", "latent attention"])
def test_an_fp8_cache(sublayer):
    assert_as_accurate_as_reference(Bench, SUBLAYERS[sublayer], STEPS, **FP8)


@pytest.mark.parametrize("options", [{}, {"window_tokens": 9, "soft_cap": 3.0}], ids=str)
def test_an_fp8_cache_that_is_read_in_pairs(options):
    assert_as_accurate_as_reference(Bench, lambda bench: bench.attention(4, 2, 96, **options), STEPS, **FP8)


@pytest.mark.parametrize("builder", [Bench.mamba2, Bench.delta_net])
def test_recurrent_steps_at_16_bits(builder):
    assert_as_accurate_as_reference(Bench, lambda bench: builder(bench, heads=2, dim=8), STEPS)


@pytest.mark.skipif(IS_INTERPRETED, reason="needs a GPU")
@pytest.mark.parametrize("name", LAYERS)
def test_layers_of_published_sizes(name):
    options, sublayer = LAYERS[name]
    steps = ((300, 0, 1), (1, 37, 16), (1, 1, 1), (130, 1, 0), (1, 0, 0))
    assert_as_accurate_as_reference(PublishedBench, sublayer, steps, hidden=1024, **options)


@pytest.mark.skipif(IS_INTERPRETED, reason="needs a GPU")
@pytest.mark.parametrize("name", ["attention", "fp8 attention", "wide heads", "fp8 latent"])
def test_shared_prefixes_at_published_sizes(name):
    options, sublayer = LAYERS[name]
    assert_as_accurate_as_reference(PublishedBench, sublayer, SHARING_STEPS, hits=PREFIX_HITS, hidden=1024, **options)


@pytest.mark.skipif(IS_INTERPRETED, reason="needs a GPU")
@pytest.mark.parametrize("name", ["attention", "fp8 latent"])
def test_a_long_prompt_is_the_same_with_the_kernel_that_the_card_gets_as_with_the_paged_one(name, monkeypatch):
    def logits():
        options, sublayer = LAYERS[name]
        bench = PublishedBench("gpu", HALF, device=DEVICE, hidden=1024, **options)
        return bench.play(bench.model(sublayer(bench), ops.Add()), ((4096, 0), (4090, 6), (3500, 1), (2048, 1)))

    chosen = logits()
    monkeypatch.setattr("kvdash_kernels.gpu.program.choose_kernel", lambda *_: None)
    assert (chosen - logits()).abs().mean(1).max() < 0.05
