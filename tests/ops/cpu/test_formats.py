import pytest
import torch

from kvdash_kernels.cpu.compiler import bind, kernel
from kvdash_kernels.cpu.vectors import exp
from kvdash_kernels.cpu.views import spans


@kernel
def convert(task, out, x):
    for lanes in spans(task.last):
        out[lanes] = x[lanes]


@kernel
def exponentiate(task, out, x):
    for lanes in spans(task.last):
        out[lanes] = exp(x[lanes])


def apply(function, x, dtype):
    out = torch.ones(len(x) + 40).to(dtype)
    bind(function, out, x)(0, len(x), 0, 0)
    assert (out[len(x) :].float() == 1).all(), "wrote past the end"
    return out[: len(x)].float()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_number_is_read_and_rounded_as_torch_does(dtype):
    bits = torch.arange(256**dtype.itemsize).to(torch.int16 if dtype.itemsize == 2 else torch.int8)
    numbers = bits.view(dtype)[bits.view(dtype).float().isfinite()]
    assert torch.equal(apply(convert, numbers, torch.float32), numbers.float())

    ordered = numbers.float().sort().values
    ordered = ordered[ordered.abs() > 1e-37]  # AVX-512 flushes bfloat16's subnormals
    between = torch.cat([ordered[:-1].lerp(ordered[1:], share) for share in (0, 0.3, 0.5, 0.7)])
    assert torch.equal(apply(convert, between, dtype), between.to(dtype).float())


def test_an_fp8_cache_saturates():
    assert apply(convert, torch.tensor([1e4, -torch.inf]), torch.float8_e4m3fn).tolist() == [448, -448]


def test_exp_is_as_exact_as_float32():
    x = torch.linspace(-60, 80, 10_001)
    torch.testing.assert_close(apply(exponentiate, x, torch.float32), x.exp(), rtol=4e-7, atol=0)
