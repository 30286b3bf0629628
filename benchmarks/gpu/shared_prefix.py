"""Requests that ask about one long document, against vLLM with its prefix cache."""

import time

from benchmarks.gpu import peer
from benchmarks.gpu.device import IS_TOY
from benchmarks.gpu.workload import fresh_prompts

REQUESTS, PREFIX_TOKENS, QUESTION_TOKENS, NEW_TOKENS = (2, 16, 2, 2) if IS_TOY else (64, 16_384, 32, 128)


def rates(generate: peer.Generate) -> peer.Figures:
    [prefix] = fresh_prompts(PREFIX_TOKENS, 1)

    def time_s(requests: int) -> float:
        prompts = [prefix + question for question in fresh_prompts(QUESTION_TOKENS, requests)]
        started_s = time.perf_counter()
        generate(prompts, NEW_TOKENS)
        return time.perf_counter() - started_s

    time_s(1)
    best_s = min(time_s(REQUESTS) for _ in range(2))
    return {f"{REQUESTS} requests that share {PREFIX_TOKENS:,} tokens, tokens/s": REQUESTS * NEW_TOKENS / best_s}


def main() -> None:
    peer.show_ratios(peer.on_kvdash(rates), peer.on_vllm(rates), at_least=2)


if __name__ == "__main__":
    main()
