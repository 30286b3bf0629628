"""Prompt lookup on one stream: what it gains, what it costs, and vLLM with its own.

Random weights repeat no prompt, so without a real model a bias forces a loop. That is the most that
drafts can gain, and vLLM is left out, because 0.26 takes no bias beside drafts.
"""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.gpu import peer
from benchmarks.gpu.device import IS_TOY, show
from benchmarks.gpu.workload import fresh_prompts
from benchmarks.texts import chats

MODEL_VARIABLE = "KVDASH_BENCHMARK_MODEL"
NEW_TOKENS = 6 if IS_TOY else 144
LENGTH = 32 if IS_TOY else 1024
REPEATING, OTHER = "Text that repeats, tokens/s", "Other text, tokens/s"
VLLM_DRAFT_TOKENS = (5, 31)

Text = tuple[list[list[int]], dict[str, Any]]
"""Prompts, and how they are sampled."""


def rates(texts: dict[str, Text], generate: peer.Generate) -> peer.Figures:
    figures = {}
    for name, (prompts, sampling) in texts.items():
        # So that only decoding is timed, the prompts are cached first.
        generate(prompts, 2, **sampling)
        started_s = time.perf_counter()
        for prompt in prompts:
            generate([prompt], NEW_TOKENS, **sampling)
        figures[name] = len(prompts) * NEW_TOKENS / (time.perf_counter() - started_s)
    return figures


def main() -> None:
    model = Path(folder) if (folder := os.environ.get(MODEL_VARIABLE)) else None
    repeating, other = chats(model) if model else (fresh_prompts(requests=1),) * 2
    repeats: Text = repeating, {} if model else {"logit_bias": {7: 100}}
    load = partial(rates, {REPEATING: repeats, OTHER: (other, {"temperature": 0.7, "seed": 0})})
    plain, ours = (peer.on_kvdash(load, model, max_model_len=LENGTH, spec_method=each) for each in ("none", "ngram"))
    for name, target in ((REPEATING, 2), (OTHER, 0.97)):
        show(f"{name.partition(',')[0]}, against no drafts", ours[name] / plain[name], "×", at_least=target)
    if model:
        load = partial(rates, {REPEATING: repeats})
        lookups = ({"method": "ngram", "num_speculative_tokens": count} for count in VLLM_DRAFT_TOKENS)
        runs = [peer.on_vllm(load, model, max_model_len=LENGTH, speculative_config=each) for each in lookups]
        best = max(runs, key=lambda figures: figures.get(REPEATING, 0))
        peer.show_ratios({REPEATING: ours[REPEATING]}, best, at_least=2)


if __name__ == "__main__":
    main()
