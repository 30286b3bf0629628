"""Conversations of four times the pool: the host tier against llama.cpp's host cache."""

from benchmarks.conversations import Conversations
from benchmarks.cpu.engines import Prompts, TimedEngine
from benchmarks.cpu.options import Options
from benchmarks.cpu.workloads import TOKEN_IDS, generate
from benchmarks.report import show
from kvdash_inference.hardware.units import GIB

CHATS = Conversations(at_once=2, length=1024)


def compare(options: Options) -> None:
    at_once, length = CHATS.at_once, CHATS.length
    print(f"later turns of {CHATS.count} chats of {length:,} tokens, with a pool for {at_once}")
    host_bytes = options.cache_bytes(CHATS.count + at_once, length)
    sizes = {"kv_cache_memory_bytes": options.cache_bytes(at_once, length), "kv_offloading_size": host_bytes / GIB}
    with options.kvdash(max_model_len=length, **sizes) as kvdash:
        ours = _turns_a_second(kvdash)
    show("  kvdash with the host tier", ours, "turns/s")
    rates = []
    for setting in options.flash_attention if options.peer else ():
        # Twice our tier, so that it never has to drop a conversation.
        with options.llama_cpp(at_once, length, "--flash-attn", setting, host_bytes=2 * host_bytes) as peer:
            rates.append(_turns_a_second(peer))
        show(f"  llama.cpp with its host cache, flash attention {setting}", rates[-1], "turns/s")
    if rates:
        show("  kvdash over llama.cpp", ours / max(rates), "times", at_least=2)


def _turns_a_second(engine: TimedEngine) -> float:
    def answer(prompts: Prompts, new_tokens: int) -> Prompts:
        return [stream.tokens for stream in generate(engine, prompts, new_tokens)]

    return CHATS.turns_a_second(answer, TOKEN_IDS)
