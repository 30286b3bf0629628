"""Conversations that take turns, and together are four times the size of the device's pool."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

TIMES_THE_POOL = 4
TURNS = 3

Answer = Callable[[list[list[int]], int], list[list[int]]]
"""Given prompts that arrive together, and how many tokens each is to get."""


@dataclass(frozen=True)
class Conversations:
    at_once: int
    """As many as the pool holds."""
    length: int
    turn_tokens: int = 32
    """Of each question, and of each answer."""

    @property
    def count(self) -> int:
        return TIMES_THE_POOL * self.at_once

    def turns_a_second(self, answer: Answer, token_ids: range) -> float:
        """Of the turns after the first. Each finds its conversation evicted from the pool."""
        draw, opening_tokens = random.Random(0), self.length - 2 * TURNS * self.turn_tokens - 2
        histories = [draw.choices(token_ids, k=opening_tokens) for _ in range(self.count)]
        ends_s = []
        for _ in range(TURNS):
            for first in range(0, self.count, self.at_once):
                speakers = histories[first : first + self.at_once]
                for history in speakers:
                    history += draw.choices(token_ids, k=self.turn_tokens)
                answers = answer([history[:] for history in speakers], self.turn_tokens)
                for history, tokens in zip(speakers, answers, strict=True):
                    history += tokens
            ends_s.append(time.perf_counter())
        return (TURNS - 1) * self.count / (ends_s[-1] - ends_s[0])
