"""Conversations that take turns, and together are four times the size of the device's cache."""

import time

from benchmarks.cpu.engines import TimedEngine
from benchmarks.cpu.options import Options
from benchmarks.cpu.workloads import generate, random_prompts
from benchmarks.report import show
from kvdash_inference.hardware.units import GIB

AT_ONCE = 2
CONVERSATIONS = 4 * AT_ONCE
LENGTH = 1024
TURNS = 3
QUESTION_TOKENS = ANSWER_TOKENS = 32


def compare(options: Options) -> None:
    print(f"later turns of {CONVERSATIONS} chats of {LENGTH:,} tokens, with a pool for {AT_ONCE}")
    pool_bytes = options.cache_bytes(AT_ONCE, LENGTH)
    host_bytes = options.cache_bytes(CONVERSATIONS + AT_ONCE, LENGTH)
    sizes = {"kv_cache_memory_bytes": pool_bytes, "kv_offloading_size": host_bytes / GIB}
    with options.kvdash(max_model_len=LENGTH, **sizes) as kvdash:
        ours = _turns_a_second(kvdash)
    show("  kvdash with the host tier", ours, "turns/s")
    peers = {"llama.cpp": (0, 3), "llama.cpp with its own host cache": (host_bytes, None)}
    for name, (cache_bytes, target) in peers.items() if options.peer else ():
        with options.llama_cpp(AT_ONCE, LENGTH, host_bytes=cache_bytes) as peer:
            theirs = _turns_a_second(peer)
        show(f"  {name}", theirs, "turns/s")
        show(f"  kvdash over {name}", ours / theirs, "times", at_least=target)


def _turns_a_second(engine: TimedEngine) -> float:
    histories = random_prompts(CONVERSATIONS, LENGTH - TURNS * (QUESTION_TOKENS + ANSWER_TOKENS) - 2)
    ends_s = []
    for _ in range(TURNS):
        for first in range(0, CONVERSATIONS, AT_ONCE):
            speakers = histories[first : first + AT_ONCE]
            for history in speakers:
                history += random_prompts(1, QUESTION_TOKENS)[0]
            answers = generate(engine, speakers, ANSWER_TOKENS)
            for history, answer in zip(speakers, answers, strict=True):
                history += answer.tokens
        ends_s.append(time.perf_counter())
    return (TURNS - 1) * CONVERSATIONS / (ends_s[-1] - ends_s[0])
