"""Time to first token with and without the host tier, on conversations that together take four times the pool."""

import argparse
import random
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cpu.models import SMOLLM
from benchmarks.report import show
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.source import read_path
from kvdash_inference.engine.download import fetch_model
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engines.kvdash.defaults import resolve
from kvdash_inference.engines.kvdash.layout import plan_layout
from kvdash_inference.hardware.cpu import cpu_device
from kvdash_inference.hardware.units import GIB

CONVERSATIONS = 8
TURNS = 3
QUESTION_TOKENS = 32
ANSWER_TOKENS = 16
WORKLOAD_OVER_POOL = 4


@dataclass(frozen=True)
class Turn:
    first_token_s: float
    answer: list[int]


def answer(engine: Engine, prompt: list[int]) -> Turn:
    generation, started = Generation(prompt, SamplingParams(ANSWER_TOKENS)), time.perf_counter()
    engine.add(generation)
    while not generation.tokens:
        engine.step()
    first_token_s = time.perf_counter() - started
    while not generation.is_finished:
        engine.step()
    return Turn(first_token_s, [token.id for token in generation.tokens])


def converse(folder: Path, settings: Settings, device: str, length: int) -> list[Turn]:
    """The conversations take turns, so each has left the pool by the time it goes on. They end at `length` tokens."""
    draw = random.Random(0)
    with Runner.start(folder, settings, device) as runner:
        engine, vocabulary = Engine(runner), range(runner.vocab_size)
        opening_tokens = length - TURNS * (QUESTION_TOKENS + ANSWER_TOKENS)
        histories = [draw.choices(vocabulary, k=opening_tokens) for _ in range(CONVERSATIONS)]
        turns = []
        for history in histories * TURNS:
            history += draw.choices(vocabulary, k=QUESTION_TOKENS)
            turns.append(answer(engine, list(history)))
            history += turns[-1].answer
    return turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--length", type=int, default=1024, help="of a conversation at its end, in tokens")
    options = parser.parse_args()

    folder = fetch_model(options.model, None, None, lambda *_: None)
    shape = read_path(folder).shape
    layout = plan_layout(shape, resolve(Settings(), shape, cpu_device()))
    workload_bytes = CONVERSATIONS * layout.blocks_for_request(options.length) * layout.block_bytes
    pool = {"max_model_len": options.length, "kv_cache_memory_bytes": workload_bytes // WORKLOAD_OVER_POOL}
    without, with_tier = (
        converse(
            folder, Settings(**pool, spec_method="none", kv_offloading_size=size_gib), options.device, options.length
        )
        for size_gib in (0, workload_bytes / GIB)
    )

    def median_ms(turns: list[Turn]) -> float:
        return 1000 * statistics.median(turn.first_token_s for turn in turns)

    first, later = slice(CONVERSATIONS), slice(CONVERSATIONS, None)
    for name, turns in (("without the tier", without), ("with the tier", with_tier)):
        show(f"first token of a first turn, {name}", median_ms(turns[first]), "ms")
        show(f"first token of a later turn, {name}", median_ms(turns[later]), "ms")
    show("later turns start sooner by", median_ms(without[later]) / median_ms(with_tier[later]), "times", at_least=10)
    differing = sum(one.answer != other.answer for one, other in zip(without, with_tier, strict=True))
    show(f"answers that differ, of {len(without)}", differing, at_most=0)


if __name__ == "__main__":
    main()
