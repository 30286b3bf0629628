"""Compiles the GPU back end for a card that is not there: `python -m support.compiling CARD [LAYER ...]`.

The back end records layers of published sizes on torch's meta device, so Triton is asked for the very kernels that a
start asks for. A meta tensor cannot be read, so any wait for the device raises. Prints a JSON line for each kernel.
It is a process of its own because Triton either interprets or compiles, as decided when it is imported.
"""

import gc
import json
import sys
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from kvdash_inference.engine.parallel_state import ParallelState
from kvdash_inference.engine.profiling import sample_costliest
from kvdash_inference.engine.rank_sampler import RankSampler
from kvdash_kernels import load_sampler, ops
from kvdash_kernels.gpu.properties import GpuProperties
from support.gpu import LAYERS, PublishedBench

CARDS = {
    "sm_80": GpuProperties((8, 0), 108, 163 << 10),
    "sm_86": GpuProperties((8, 6), 84, 99 << 10),
    "sm_89": GpuProperties((8, 9), 142, 99 << 10),
    "sm_90": GpuProperties((9, 0), 132, 227 << 10),
}
STEPS = ((1, 1, 1, 1), (300, 7, 1, 0), (1, 1, 0, 0), (1, 0, 0, 0), (17, 0, 0, 0))
SHORT_STEPS = ((1, 1, 1, 1), (7, 7, 1, 0), (1, 0, 0, 0))
VOCABULARY = 128_256


class MetaBench(PublishedBench):
    def vector(self, *shape, **_):
        return torch.empty(shape, device="meta")


class Compiler:
    """Stands in for Triton's driver, and makes every launch stop once its kernel is compiled."""

    def __init__(self, card):
        self.kernels = {}
        target, run = GPUTarget("cuda", card.capability[0] * 10 + card.capability[1], 32), triton.JITFunction.run
        triton.runtime.driver.set_active(
            SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
        )

        def compile_only(function, *arguments, warmup, **options):
            kernel = run(function, *arguments, warmup=True, **options)
            self.kernels.setdefault(kernel.hash, kernel)

        triton.JITFunction.run = compile_only

    def compile(self, bench, sublayer, steps):
        """The kernels that are new, each with whether only a step after the recording asked for it."""
        known, record, recorded = set(self.kernels), bench.backend.record, set()

        def record_and_note(*arguments):
            program = record(*arguments)
            recorded.update(self.kernels)
            return program

        bench.backend.record = record_and_note
        layer = sublayer(bench)
        for _ in bench.run_steps(bench.model(layer, ops.Add(), layer, ops.Add()), steps):
            pass
        return [(kernel, key not in recorded) for key, kernel in self.kernels.items() if key not in known]

    def compile_sampler(self):
        """The same for a start's profile, and then for smaller batches."""
        known = set(self.kernels)
        sampler = RankSampler(load_sampler("gpu", torch.device("meta")), ParallelState(), VOCABULARY)

        def kernels_after(rows):
            sample_costliest(sampler, VOCABULARY, torch.empty(rows, VOCABULARY, device="meta"), rows)
            return set(self.kernels)

        with patch("kvdash_inference.engine.rank_sampler.download"):
            profiled, *_ = map(kernels_after, (256, 1, 17))
        return [(kernel, key not in profiled) for key, kernel in self.kernels.items() if key not in known]


def describe(layer, kernels):
    for kernel, is_late in kernels:
        figures = {"shared_bytes": kernel.metadata.shared, "is_late": is_late, "ptx": kernel.asm["ptx"]}
        print(json.dumps({"layer": layer, "name": kernel.name, **figures}))


def main(card_name, *names):
    """Named layers get only short steps, which spares the compiler the larger tiles of their matrix products."""
    card = CARDS[card_name]
    compiler = Compiler(card)
    for name in names or LAYERS:
        options, sublayer = LAYERS[name]
        bench = MetaBench("gpu", **{"dtype": torch.bfloat16, "hidden": 4096, "device": "meta", **options})
        bench.backend.card = card
        describe(name, compiler.compile(bench, sublayer, SHORT_STEPS if names else STEPS))
    describe("sampler", compiler.compile_sampler())


if __name__ == "__main__":
    gc.freeze()
    main(*sys.argv[1:])
