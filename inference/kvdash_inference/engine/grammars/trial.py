"""A script that compiles the grammar on its standard input, and prints what is wrong with it.

llguidance has no limit on its time, and a long chain of `$ref` overflows its stack, which ends the
process. So the engine compiles only grammars that this process has survived, on a smaller stack.
"""

import resource
import sys
import threading

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

CPU_LIMIT_S = 2
MEMORY_LIMIT_BYTES = 512 << 20
STACK_BYTES = 2 << 20
LIMITS = LLParserLimits(verbose_errors=False)


def try_grammar() -> None:
    matcher = LLMatcher(LLTokenizer("byte"), sys.stdin.read(), log_level=0, limits=LIMITS)
    print(matcher.get_error())


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_S, CPU_LIMIT_S))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    threading.stack_size(STACK_BYTES)
    threading.Thread(target=try_grammar).start()
