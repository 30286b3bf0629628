"""Quantised matrices against the same weights in plain ones, on the reference back end."""

from dataclasses import replace

import pytest
import torch

from kvdash_kernels import ops
from kvdash_kernels.weights import Concatenated, Norm, QuantisedLinear
from support.formats import FORMATS
from support.operations import VOCABULARY, Bench

STEPS = ((1, 0), (2, 1), (20, 1))
ORDERED = FORMATS["int4 with zero points and an order"]


def logits(bench, steps=STEPS):
    layers = bench.mlp(bias=True, inner=33), ops.Add(), bench.experts(shared=True), ops.Add()
    return bench.play(bench.model(*layers), steps)


@pytest.mark.parametrize("name", ["cpu", "reference"])
@pytest.mark.parametrize("form", FORMATS)
def test_float32_equals_the_dequantised_weights(form, name):
    expected = logits(Bench("reference", hidden=96, form=FORMATS[form], dequantises=True))
    torch.testing.assert_close(logits(Bench(name, hidden=96, form=FORMATS[form])), expected, atol=3e-5, rtol=0)


@pytest.mark.parametrize("form", FORMATS)
def test_bfloat16_is_near_the_dequantised_weights_and_no_batch_changes_one_bit(form):
    options = {"dtype": torch.bfloat16, "hidden": 96, "form": FORMATS[form]}
    ours = logits(Bench("cpu", **options))
    assert (ours - logits(Bench("reference", dequantises=True, **options))).abs().median() < 0.012
    at_once = [tuple(map(sum, zip(*STEPS, strict=True)))]
    assert torch.equal(ours, logits(Bench("cpu", **options), at_once))


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_the_parts_of_a_projection_may_be_stored_differently(name):
    def logits(bench):
        parts = bench.linear(240, bench.hidden), bench.plain(80, bench.hidden), bench.linear(80, bench.hidden)
        return bench.play(bench.model(replace(bench.attention(), qkv=Concatenated(parts)), ops.Add()), STEPS)

    expected = logits(Bench("reference", form=ORDERED, dequantises=True))
    torch.testing.assert_close(logits(Bench(name, form=ORDERED)), expected, atol=3e-5, rtol=0)


def test_a_long_group_of_one_sign_does_not_overflow_a_sum():
    bench, width = Bench("cpu", torch.bfloat16, hidden=16384), 16384
    codes, scales = torch.full((VOCABULARY, width), -127, dtype=torch.int8), torch.ones(VOCABULARY, 1).half()
    head = bench.backend.repack(QuantisedLinear(codes, scales, None, width, VOCABULARY, None, None, 8, width, width))
    embed = ops.Embed(bench.backend.pack(torch.ones(VOCABULARY, width).bfloat16()))
    logits = bench.play([embed, ops.Logits(Norm(torch.ones(width), 0.0), head)], steps=[(9,)])
    torch.testing.assert_close(logits, torch.full_like(logits, -127 * width), rtol=1e-3, atol=0)
