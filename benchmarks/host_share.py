"""The host's time in a decode step on a GPU, with no GPU: `python -m benchmarks.host_share`.

The engine runs with its steps overlapped. The back end plans and stages every array as the GPU's
does, and launches nothing, so the driver's own time is left out.
"""

import gc
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.report import show
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engine.step_loop import StepLoop
from kvdash_kernels import SAMPLERS
from kvdash_kernels.sampling import BatchSampler, Draws, Masks, Penalties

CONFIG = {
    "model_type": "llama",
    "vocab_size": 128_256,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "max_position_embeddings": 8192,
}
STEPS, REPEATS = 128, 3
TYPICAL = {"temperature": 0.7, "top_p": 0.8, "top_k": 20}
# Requests, the tokens of a prompt, how they are sampled, and the target in milliseconds.
LOADS = {
    "256 requests, greedy": (256, 256, {}, 1),
    "256 requests, with top-p and top-k": (256, 256, TYPICAL, 1),
    "256 requests, with a repetition penalty too": (256, 256, TYPICAL | {"repetition_penalty": 1.05}, 1),
    "256 requests at 1,536 tokens, greedy": (256, 1536, {}, 1),
    "One request, greedy": (1, 256, {}, None),
}


class IdleSampler(BatchSampler):
    """Copies each array once, as pinning it does. Its tokens are random."""

    def penalise(self, logits: Tensor, penalties: Penalties) -> None:
        self._stage(penalties)

    def mask(self, logits: Tensor, masks: Masks) -> None:
        self._stage(masks)

    def most_likely(self, logits: Tensor) -> Tensor:
        return torch.randint(logits.shape[1], (len(logits),))

    def draw(self, tokens: Tensor, logits: Tensor, draws: Draws) -> None:
        self._stage(draws)
        tokens.random_(logits.shape[1])

    def _stage(self, arrays: Penalties | Masks | Draws) -> None:
        for array in arrays:
            array.copy()


@contextmanager
def idle_engine() -> Iterator[Engine]:
    with (
        patch("kvdash_kernels.gpu.program.forward", lambda *_, **__: None),
        patch.dict(SAMPLERS, gpu=f"{__name__}:IdleSampler"),
        Runner.start(CONFIG, Settings(async_scheduling=True), backend="gpu") as runner,
    ):
        yield Engine(runner)


def decode_step_s(engine: Engine, requests: int, prompt_tokens: int, sampling: dict[str, float]) -> float:
    """The mean, so that the steps that cross a block's edge count."""
    vocabulary, params = range(engine.runner.vocab_size), SamplingParams(1024, **sampling)
    generations = [Generation(random.choices(vocabulary, k=prompt_tokens), params) for _ in range(requests)]
    engine.add(*generations)
    while not generations[-1].tokens:
        engine.step()
    loop, steps = StepLoop(engine), iter(range(1, STEPS))

    def count(_: object) -> None:
        if not next(steps, 0):
            loop.stop()

    started_s = time.thread_time()
    loop.run(count)
    elapsed_s = time.thread_time() - started_s
    engine.abort(*generations)
    return elapsed_s / STEPS


def main() -> None:
    torch.set_num_threads(1)
    with idle_engine() as engine:
        gc.freeze()  # As a serving engine does.
        for name, (*load, target_ms) in LOADS.items():
            best_s = min(decode_step_s(engine, *load) for _ in range(REPEATS))
            show(name, 1000 * best_s, "ms", at_most=target_ms)


if __name__ == "__main__":
    main()
