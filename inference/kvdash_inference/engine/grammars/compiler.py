"""Compiles grammars beside the step loop and the event loop, so that neither waits for one."""

import asyncio
import subprocess
import sys
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from kvdash_inference.engine.grammars import trial
from kvdash_inference.engine.grammars.lark import Grammar
from kvdash_inference.engine.grammars.masks import GrammarMask, plain_reason
from kvdash_inference.engine.text import Tokenizer
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.scheduler import Overloaded

THREADS = 2
MAX_WAITING_GRAMMARS = 256
KEPT_GRAMMARS = 32


class GrammarCompiler:
    def __init__(self, tokenizer: Tokenizer, vocab_size: int, eos_token_ids: Collection[int], markup: str = "") -> None:
        """No grammar allows a special token, but for those in `markup`, which count as their text."""
        vocabulary = _Vocabulary(tokenizer, vocab_size, sorted(eos_token_ids), markup)
        self._tokenizer = LLTokenizer(TokenizerWrapper(vocabulary), eos_token=sorted(eos_token_ids))
        self._threads = ThreadPoolExecutor(THREADS, "grammar")
        self._compiled = lru_cache(KEPT_GRAMMARS)(self._compile)
        self._waiting = 0

    async def masks(self, grammar: Grammar, salt: bytes, count: int) -> list[GrammarMask]:
        """Grammars are kept by salt, so that no user can tell from the wait what another has sent."""

        def copies() -> list[GrammarMask]:
            matcher = self._compiled(grammar, salt)
            return [GrammarMask(matcher.deep_copy(), self._tokenizer) for _ in range(count)]

        if self._waiting >= MAX_WAITING_GRAMMARS:
            raise Overloaded(f"{self._waiting} schemas are waiting to be compiled. Try again.")
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(copies))
        finally:
            self._waiting -= 1

    def _compile(self, grammar: Grammar, salt: bytes) -> LLMatcher:
        if not (fault := _fault_in_trial(grammar)):
            matcher = LLMatcher(self._tokenizer, grammar.text, log_level=0, limits=trial.LIMITS)
            matcher.compute_bitmask()  # The first costs the most, and shows if nothing can match.
            if not (fault := matcher.get_error()):
                return matcher
        message = f"A schema in {grammar.field} cannot be enforced: {plain_reason(fault)}."
        raise InputError(message, field=grammar.field)


def _fault_in_trial(grammar: Grammar) -> str:
    command = [sys.executable, "-P", "-X", "utf8", trial.__file__]
    # In its own session, so that it outlives the Ctrl-C after which requests still finish.
    ended = subprocess.run(command, input=grammar.text, capture_output=True, encoding="utf-8", start_new_session=True)
    if ended.returncode or not ended.stdout:
        limits = f"{trial.CPU_LIMIT_S} s and {trial.MEMORY_LIMIT_BYTES >> 20} MiB"
        return f"it is nested too deeply, or does not compile within {limits}"
    return ended.stdout.strip()


class _Vocabulary:
    """A tokenizer as llguidance takes it.

    Its own reader of tokenizer.json makes `<think>` and `<tool_call>` special, so that no text in a
    grammar would match them.
    """

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, vocab_size: int, eos_token_ids: Sequence[int], markup: str) -> None:
        special = {each for each, text in tokenizer.special_tokens.items() if text not in markup}
        self.special_token_ids = [each for each in {*special, *eos_token_ids} if each < vocab_size]
        self.eos_token_id = eos_token_ids[0]
        self.tokens = tokenizer.vocabulary(vocab_size)
        self._encode = tokenizer.encode

    def __call__(self, text: bytes) -> list[int]:
        return self._encode(text.decode(), add_special_tokens=False)
