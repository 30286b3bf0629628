"""Prompt lookup on one stream: what it gains, what it costs, and llama.cpp with its own."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import product

from benchmarks.cpu.engines import Prompts, TimedEngine
from benchmarks.cpu.options import Options
from benchmarks.cpu.workloads import generate, random_prompts
from benchmarks.report import show
from benchmarks.texts import chats
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams

LENGTH, NEW_TOKENS = 1024, 144
PEER_LOOKUPS = (
    "none",
    "ngram-simple",
    "ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 16",
    "ngram-simple --spec-ngram-simple-size-n 4 --spec-ngram-simple-size-m 32",
    "ngram-map-k",
    "ngram-mod",
    "ngram-cache",
)


def compare(options: Options) -> None:
    repeating, other = chats(options.folder)
    _against_no_drafts(options, repeating, other)
    print("one stream of text that repeats its prompt, through HTTP")
    ours = _best_rate([options.kvdash(max_model_len=LENGTH, spec_method="ngram")], repeating)
    show("  kvdash", ours, "tokens/s")
    rates = []
    for lookup in PEER_LOOKUPS if options.peer else ():
        flags = (["--flash-attn", each, "--spec-type", *lookup.split()] for each in options.flash_attention)
        rates.append(_best_rate([options.llama_cpp(1, LENGTH, *each) for each in flags], repeating))
        show(f"  llama.cpp, {' '.join(lookup.split()[::2])}", rates[-1], "tokens/s")
    if rates:
        show("  kvdash over llama.cpp at its best", ours / max(rates), "times", at_least=2)


def _against_no_drafts(options: Options, repeating: Prompts, other: Prompts) -> None:
    """The two take turns on each prompt. Greedy answers of a small model soon run in circles."""
    print("one stream with prompt lookup, as a multiple of its speed without, in process")
    settings = (Settings(LENGTH, quantization=options.quantization, spec_method=each) for each in ("none", "ngram"))
    with (
        Runner.start(options.folder, next(settings)) as plain,
        Runner.start(options.folder, next(settings)) as drafting,
    ):
        engines = Engine(plain), Engine(drafting)
        for name, prompts, temperature, target in (
            ("text that repeats its prompt, greedy", repeating, 0, 2),
            ("other text, at temperature 0.7", other, 0.7, 0.97),
        ):
            params = SamplingParams(NEW_TOKENS, temperature, seed=0)
            times_s, answers = [0.0, 0.0], set()
            for prompt, _, index in product(prompts, range(options.repeats), range(2)):
                time_s, answer = _decode(engines[index], Generation(prompt, params))
                times_s[index] += time_s
                answers.add(answer)
            show(f"  {name}", times_s[0] / times_s[1], "times", at_least=target)
            show("    answers that differ", len(answers) - len(prompts), at_most=0)


def _decode(engine: Engine, generation: Generation) -> tuple[float, tuple[int, ...]]:
    engine.add(generation)
    while not generation.tokens:
        engine.step()
    started_s = time.perf_counter()
    while engine.has_work:
        engine.step()
    return time.perf_counter() - started_s, tuple(token.id for token in generation.tokens)


def _best_rate(servers: Sequence[AbstractContextManager[TimedEngine]], prompts: Prompts) -> float:
    """A server answers each prompt once, because some of llama.cpp's lookups remember answers."""
    rates = []
    for server in servers:
        with server as engine:
            engine.generate(random_prompts(1, 8), 4)
            streams = [generate(engine, [prompt], NEW_TOKENS)[0] for prompt in prompts]
        time_s = sum(stream.times_s[-1] - stream.times_s[0] for stream in streams)
        rates.append(len(prompts) * (NEW_TOKENS - 1) / time_s)
    return max(rates)
