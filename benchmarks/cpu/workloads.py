"""The workloads. Each gives tokens a second, from prompts that no engine has seen before."""

import random
import time
from dataclasses import dataclass
from typing import Literal

from benchmarks.cpu.client import Stream
from benchmarks.cpu.engines import Prompts, TimedEngine

# Past the special tokens, and within the vocabulary of every model used.
TOKEN_IDS = range(300, 16_000)
_draw = random.Random(0)


def random_prompts(count: int, length: int) -> Prompts:
    return [_draw.choices(TOKEN_IDS, k=length) for _ in range(count)]


@dataclass(frozen=True)
class SpeedTest:
    title: str
    requests: int
    prompt_tokens: int
    new_tokens: int
    timed: Literal["all", "decode", "prompt"]
    ratio: float
    """The target at 16 bits, as a multiple of llama.cpp."""

    def rates(self, engine: TimedEngine, repeats: int) -> list[float]:
        if self.timed == "decode":
            held = engine.hold(random_prompts(self.requests, self.prompt_tokens))
            return [self.decode_rate(engine, held) for _ in range(repeats)]
        return [self._whole_rate(engine) for _ in range(repeats)]

    def _whole_rate(self, engine: TimedEngine) -> float:
        prompts, started_s = random_prompts(self.requests, self.prompt_tokens), time.perf_counter()
        streams = generate(engine, prompts, self.new_tokens)
        counted = self.requests * (self.prompt_tokens if self.timed == "prompt" else self.new_tokens)
        return counted / (max(stream.times_s[-1] for stream in streams) - started_s)

    def decode_rate(self, engine: TimedEngine, held: Prompts) -> float:
        endings = random_prompts(len(held), 1)
        return joint_rate(generate(engine, [a + b for a, b in zip(held, endings, strict=True)], self.new_tokens))


def joint_rate(streams: list[Stream]) -> float:
    """Over the time in which all of them are decoding."""
    start_s = max(stream.times_s[0] for stream in streams)
    stop_s = min(stream.times_s[-1] for stream in streams)
    spans = [[at_s for at_s in each.times_s if start_s <= at_s <= stop_s] for each in streams]
    return sum((len(span) - 1) / (span[-1] - span[0]) for span in spans)


def generate(engine: TimedEngine, prompts: Prompts, new_tokens: int) -> list[Stream]:
    streams = engine.generate(prompts, new_tokens)
    if (lengths := {len(stream.tokens) for stream in streams}) != {new_tokens}:
        raise SystemExit(f"{type(engine).__name__} gave {lengths} tokens, not {new_tokens}.")
    return streams


WORKLOADS = {
    "batch": SpeedTest("32 requests, 128 in and 64 out", 32, 128, 64, "all", 2),
    "long": SpeedTest("8 requests decoding at 2,048", 8, 2048, 32, "decode", 2.5),
    "single": SpeedTest("one stream, decode", 1, 128, 128, "decode", 1.2),
    "prompt": SpeedTest("one prompt of 2,048, to its first token", 1, 2048, 1, "prompt", 1.5),
}
