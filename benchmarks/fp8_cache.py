"""What an fp8 cache gives in tokens and costs in perplexity, on the prose of Python's language reference."""

import argparse

import torch
from torch import Tensor

from benchmarks.cpu.models import SMOLLM
from benchmarks.prose import forced_logits, passages
from benchmarks.report import show
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.download import fetch_model
from kvdash_inference.engine.runner import Runner

PASSAGES = 16


def losses(runner: Runner, texts: list[list[int]]) -> Tensor:
    """Each token's negative log-probability."""
    steps = forced_logits(runner, texts)
    return torch.cat([-logits.log_softmax(1)[range(len(tokens)), tokens].cpu() for logits, tokens in steps])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--length", type=int, default=512, help="of each passage, in tokens")
    options = parser.parse_args()

    folder = fetch_model(options.model, None, None, lambda *_: None)
    texts = passages(folder, PASSAGES, options.length)
    perplexity, tokens = {}, {}
    for name, cache_dtype in (("a 16-bit", "auto"), ("an fp8", "fp8")):
        settings = Settings(max_model_len=options.length, kv_cache_dtype=cache_dtype)
        with Runner.start(folder, settings, options.device) as runner:
            scored = losses(runner, texts)
            perplexity[cache_dtype], tokens[cache_dtype] = float(scored.mean().exp()), runner.check.kv_tokens
        show(f"perplexity of {len(scored):,} tokens with {name} cache", perplexity[cache_dtype])
    show("fp8 raises perplexity by", 100 * (perplexity["fp8"] / perplexity["auto"] - 1), "%")
    show("fp8 multiplies the pool's tokens by", tokens["fp8"] / tokens["auto"], at_least=2)


if __name__ == "__main__":
    main()
