"""Where the GPU back end runs in tests, and layers of published sizes."""

import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from support.formats import Format
from support.operations import Bench

IS_INTERPRETED = triton.knobs.runtime.interpret
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
# The interpreter multiplies the bits of a bfloat16 as if they were an integer.
HALF = torch.float16 if IS_INTERPRETED else torch.bfloat16
FP8 = {"cache_dtype": torch.float8_e4m3fn}

_LATENT = {"rank": 512, "nope": 128, "rope": 64, "value": 128}
_GROUPED = {"scoring": "sigmoid", "normalise": True, "groups": 8, "top_groups": 4}
LAYERS = {
    "attention": ({}, lambda bench: bench.attention(32, 8, 128)),
    "fp8 attention": (FP8, lambda bench: bench.attention(32, 8, 128)),
    "fp8 window": (FP8, lambda bench: bench.attention(16, 8, 256, normed=True, window_tokens=200, soft_cap=50.0)),
    "narrow heads": ({"dtype": torch.float16}, lambda bench: bench.attention(9, 3, 64)),
    "wide heads": ({}, lambda bench: bench.attention(16, 2, 256, gated=True, rotary=bench.rotary(32))),
    "latent": ({}, lambda bench: bench.latent_attention(1536, heads=128, **_LATENT)),
    "fp8 latent": (FP8, lambda bench: bench.latent_attention(heads=16, **_LATENT)),
    "experts": ({}, lambda bench: bench.experts(4, 4, shared=True, shared_gate=True)),
    "int8 experts": ({"int8": True}, lambda bench: bench.experts(256, 8, bias=bench.vector(256), **_GROUPED)),
    "int8 mlp": ({"int8": True}, lambda bench: bench.mlp(activation="gelu_tanh", bias=True)),
    "int4 mlp": ({"form": Format(4, 128, has_zeros=True, has_order=True)}, lambda bench: bench.mlp(bias=True)),
    "int4 experts": ({"form": Format(4, 32, has_order=True)}, lambda bench: bench.experts(16, 4)),
    "fp8 experts": ({"form": Format(8, 128, is_fp8=True)}, lambda bench: bench.experts(16, 4, shared=True)),
    "fp8 mlp": ({"form": Format(8, 0, is_fp8=True)}, lambda bench: bench.mlp()),
    "mamba2": ({}, lambda bench: bench.mamba2(96, 64, 8, 128)),
    "delta net": ({}, lambda bench: bench.delta_net(32, 128, 16, 128)),
}
"""The options of each one's bench, and how to build it."""


def quicken_interpreter(patch):
    """The interpreter patches the whole language anew at each call inside a kernel, which is most of its time."""
    interpreter._patch_lang(tl.sum.fn)
    patch.setattr(interpreter.InterpretedFunction, "__call__", lambda self, *a, **k: self.rewrite()(*a, **k))


class PublishedBench(Bench):
    """Everything is aligned as in a real model, which is what earns a kernel wide loads and pipelining."""

    def __post_init__(self):
        super().__post_init__()
        self.block_bytes, self.state_bytes = 1 << 16, 0

    def feedforward(self, *stack, inner=None, **options):
        return super().feedforward(*stack, inner=256, **options)
