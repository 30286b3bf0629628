"""Requests that decode after one long prefix, against llama.cpp."""

from functools import partial

from benchmarks.cpu.engines import Prompts, TimedEngine
from benchmarks.cpu.options import Options
from benchmarks.cpu.workloads import SpeedTest, joint_rate, random_prompts
from benchmarks.report import show

WORK = SpeedTest("16 requests decoding after a shared prefix of 4,096", 16, 4096, 32, "decode", 2)
LENGTH = WORK.prompt_tokens + WORK.new_tokens + 32


def compare(options: Options) -> None:
    print(WORK.title)
    [prefix] = random_prompts(1, WORK.prompt_tokens)

    def rate(engine: TimedEngine, held: Prompts) -> float:
        return max(WORK.decode_rate(engine, held) for _ in range(options.repeats))

    with options.kvdash(max_model_len=LENGTH, kv_cache_memory_bytes=options.cache_bytes(2, LENGTH)) as kvdash:
        ours = rate(kvdash, kvdash.hold([prefix]) * WORK.requests)
    show("  kvdash", ours, "tokens/s")
    rates = []
    for setting in options.flash_attention if options.peer else ():
        start = partial(options.llama_cpp, WORK.requests, LENGTH, "--flash-attn", setting)
        with start("--no-kv-unified") as peer:
            rates.append(rate(peer, peer.hold([prefix] * WORK.requests)))
        show(f"  llama.cpp, flash attention {setting}", rates[-1], "tokens/s")
        with start("--kv-unified") as peer:
            runs = (peer.branch(prefix, WORK.requests, WORK.new_tokens) for _ in range(options.repeats))
            rates.append(max(map(joint_rate, runs)))
        show("    as completions of one prompt, which share its cells", rates[-1], "tokens/s")
    if rates:
        show("  kvdash over llama.cpp at its best", ours / max(rates), "times", at_least=WORK.ratio)
