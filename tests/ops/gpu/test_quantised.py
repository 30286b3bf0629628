"""Quantised matrices against the same weights in plain ones."""

import pytest
import torch

from kvdash_kernels import load_backend, ops
from kvdash_kernels.gpu.kernels.matmul import project
from kvdash_kernels.gpu.kernels.quantised import QuantisedTile
from kvdash_kernels.weights import Concatenated, QuantisedLinear
from support.formats import FORMATS, Format, random_matrix, weights_of
from support.gpu import DEVICE, IS_INTERPRETED
from support.operations import Bench

DTYPES = [torch.float32, torch.float16, *[torch.bfloat16] * (not IS_INTERPRETED)]
BACKEND = load_backend("gpu", torch.device(DEVICE), torch.float32)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(3, 131, 544), (37, 20, 96)])
@pytest.mark.parametrize("form", FORMATS)
def test_a_product_equals_that_of_the_dequantised_weights(form, rows, outputs, inputs, dtype):
    generator = torch.Generator().manual_seed(0)
    bias = torch.randn(outputs, generator=generator)
    linear = random_matrix(FORMATS[form], (outputs, inputs), generator, dtype, bias)
    assert (QuantisedTile.plan(linear, 16, 1).splits > 1) == (inputs > 512)
    x = torch.randn(rows, inputs + 8, generator=generator).to(DEVICE, dtype)[:, :inputs]
    expected = x.cpu().float() @ weights_of(linear).T + bias
    tolerance = max(1e-5, 4 * torch.finfo(dtype).eps)
    torch.testing.assert_close(
        project(x, BACKEND.repack(linear)).cpu().float(), expected, atol=tolerance, rtol=tolerance
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("code_dtype", [torch.int8, torch.float8_e4m3fn], ids=str)
def test_every_code_is_read_exactly(code_dtype, dtype):
    codes = torch.arange(256).to(torch.uint8).view(code_dtype).view(16, 16)
    linear = QuantisedLinear(codes, torch.ones(16, 1), None, 16, 16, None, None, 8, 16, 16)
    read = project(torch.eye(16, dtype=dtype, device=DEVICE), BACKEND.repack(linear)).cpu().T
    is_number = ~codes.float().isnan()
    assert torch.equal(read.float()[is_number], codes.float()[is_number])


@pytest.mark.parametrize(
    ("form", "hidden", "tokens"),
    [(Format(has_zeros=True, has_order=True), 64, 21), (Format(8, 128, is_fp8=True), 512, 2)],
    ids=["each in its own order", "split"],
)
def test_experts_equal_the_dequantised_ones(form, hidden, tokens):
    def logits(bench):
        return bench.play(bench.model(bench.experts(3, 2), ops.Add()), ((tokens,),))

    ours = logits(Bench("gpu", device=DEVICE, form=form, hidden=hidden))
    expected = logits(Bench("reference", form=form, hidden=hidden, dequantises=True))
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)


def test_the_parts_of_a_projection_may_be_stored_differently():
    generator = torch.Generator().manual_seed(0)
    packed, plain = random_matrix(Format(), (9, 32), generator), torch.randn(5, 32, generator=generator)
    x = torch.randn(2, 32, generator=generator)
    y = project(x.to(DEVICE), Concatenated((BACKEND.repack(packed), BACKEND.pack(plain))))
    torch.testing.assert_close(y.cpu(), x @ torch.cat([weights_of(packed), plain]).T, atol=1e-4, rtol=0)
