"""One stream, a full batch and a long prompt, against vLLM."""

import time

from benchmarks.gpu import peer
from benchmarks.gpu.device import IS_TOY
from benchmarks.gpu.workload import NEW_TOKENS, PROMPT_TOKENS, REQUESTS, fresh_prompts

ONE_STREAM, LONG_PROMPT_TOKENS = ((3, 3), 20) if IS_TOY else ((128, 96), 30_000)


def rates(generate: peer.Generate) -> peer.Figures:
    def time_s(requests: int, prompt_tokens: int, new_tokens: int, **sampling: float) -> float:
        generate(fresh_prompts(prompt_tokens, requests), 2, **sampling)
        prompts, started_s = fresh_prompts(prompt_tokens, requests), time.perf_counter()
        generate(prompts, new_tokens, **sampling)
        return time.perf_counter() - started_s

    batch, batch_tokens = (REQUESTS, PROMPT_TOKENS, NEW_TOKENS), REQUESTS * NEW_TOKENS
    return {
        "One stream, tokens/s": ONE_STREAM[1] / time_s(1, *ONE_STREAM),
        f"{REQUESTS} requests, tokens/s": batch_tokens / time_s(*batch),
        "The same with top-p, tokens/s": batch_tokens / time_s(*batch, temperature=1.0, top_p=0.9),
        f"A prompt of {LONG_PROMPT_TOKENS:,}, tokens/s": LONG_PROMPT_TOKENS / time_s(1, LONG_PROMPT_TOKENS, 1),
    }


def main() -> None:
    peer.show_ratios(peer.on_kvdash(rates), peer.on_vllm(rates), at_least=1)


if __name__ == "__main__":
    main()
