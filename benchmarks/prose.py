"""Real text for measures of quality: the prose of Python's language reference, which every install has."""

from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from torch import Tensor

from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.text import load_tokenizer
from kvdash_inference.scheduling.request import Request


def passages(folder: Path, count: int, length: int) -> list[list[int]]:
    """The openings of the longest topics."""
    tokenizer = load_tokenizer(folder)
    longest = sorted(dict.fromkeys(topics.values()), key=len, reverse=True)[:count]
    return [tokenizer.encode(text[: 10 * length])[:length] for text in longest]


def forced_logits(runner: Runner, texts: list[list[int]]) -> Iterator[tuple[Tensor, list[int]]]:
    """Each step's logits and true tokens. The engine decodes, and is told the true token at every step."""
    scheduler = Engine(runner).scheduler
    text_of = {Request(text[:1], len(text) - 1): text for text in texts}
    scheduler.add(*text_of)
    while scheduler.has_work:
        step = scheduler.schedule()
        tokens = [text_of[request][request.length] for request in step.sampled]
        runner.execute(step)
        yield runner.logits(), tokens
        scheduler.commit(step, tokens)
