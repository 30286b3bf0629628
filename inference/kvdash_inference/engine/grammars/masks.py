"""The masks that the sampler applies: a grammar's, and that of `min_tokens`."""

import re
from collections.abc import Collection, Sequence

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from llguidance.numpy import fill_next_token_bitmask, get_bitmask_shape
from numpy.typing import NDArray

Bitmask = NDArray[np.int32]


class GrammarMask:
    """If llguidance meets one of its limits, this allows only an end token, and has an `error`."""

    def __init__(self, matcher: LLMatcher, tokenizer: LLTokenizer) -> None:
        self._matcher = matcher
        self._vocab_size = tokenizer.vocab_size
        self._eos_token_ids = tokenizer.eos_tokens

    @property
    def error(self) -> str:
        return plain_reason(self._matcher.get_error())

    def accept(self, token_id: int) -> None:
        self._matcher.consume_token(token_id)

    def allowed(self, drafts: Sequence[int] = ()) -> Bitmask:
        rows = np.empty(get_bitmask_shape(len(drafts) + 1, self._vocab_size), np.int32)
        self._fill(self._matcher, rows, 0)
        # On a copy: `rollback` undoes no error, and keeps the last draft's mask for a state that looks alike.
        ahead = self._matcher.deep_copy() if drafts else self._matcher
        for row, draft in enumerate(drafts):
            if draft in self._eos_token_ids or not allows(rows[row], draft):
                return rows[: row + 1]
            ahead.consume_token(draft)
            self._fill(ahead, rows, row + 1)
        return rows

    def _fill(self, matcher: LLMatcher, rows: Bitmask, row: int) -> None:
        fill_next_token_bitmask(matcher, rows, row)
        if matcher.is_error():
            rows[row] = bitmask_of(self._eos_token_ids, self._vocab_size)


class MinTokensMask:
    """Forbids the tokens that would end an answer early, unless its grammar leaves no other."""

    def __init__(self, min_tokens: int, going_on: Bitmask, grammar: GrammarMask | None = None) -> None:
        self._missing_tokens = min_tokens
        self._going_on = going_on
        self._grammar = grammar

    @property
    def error(self) -> str:
        return self._grammar.error if self._grammar else ""

    def accept(self, token_id: int) -> None:
        self._missing_tokens -= 1
        if self._grammar:
            self._grammar.accept(token_id)

    def allowed(self, drafts: Sequence[int] = ()) -> Bitmask | None:
        rows = self._grammar.allowed(drafts) if self._grammar else None
        if self._missing_tokens <= 0:
            return rows
        if rows is None:
            rows = np.full((len(drafts) + 1, len(self._going_on)), -1, np.int32)
        for place, row in enumerate(rows[: self._missing_tokens]):
            if (row & self._going_on).any():
                row &= self._going_on
            if place < len(drafts) and not allows(row, drafts[place]):
                return rows[: place + 1]
        return rows


def bitmask_of(token_ids: Collection[int], vocab_size: int, *, inverted: bool = False) -> Bitmask:
    bits = np.zeros(-(-vocab_size // 32) * 32, bool)
    bits[:vocab_size] = inverted
    bits[[each for each in token_ids if each < vocab_size]] = not inverted
    return np.packbits(bits, bitorder="little").view(np.int32)


def allows(row: Bitmask, token_id: int) -> bool:
    return bool(row[token_id // 32] >> token_id % 32 & 1)


def plain_reason(error: str) -> str:
    """Without llguidance's place in our grammar and its quote of it, which the client has never seen."""
    reason = re.sub(r"^at \d+\(\d+\): (failed to compile JSON schema: )?", "", error.partition("\n")[0])
    return "no text can match it" if reason == "NoExtensionBias" else reason[:300]
