"""Requests on one cached prefix, through the whole engine and against transformers."""

import pytest

from kvdash_kernels.cpu import bundles
from kvdash_kernels.prefixes import shared_prefixes
from support.architectures import FAMILIES
from support.checkpoints import Tiny, random_prompts
from support.engines import assert_as_transformers, complete, finish, greedy, started


@pytest.fixture
def sharers(monkeypatch):
    """For each step, how many requests share each of its prefixes."""
    steps = []

    def find_and_note(*arguments):
        found = shared_prefixes(*arguments)
        steps.append([len(prefix.chunks) for prefix in found])
        return found

    monkeypatch.setattr(bundles, "shared_prefixes", find_and_note)
    return steps


@pytest.mark.parametrize(("family", "block_size"), [("llama", 16), ("gemma2", 5), ("deepseek_v2", 16)])
def test_requests_that_join_and_leave_nested_prefixes(family, block_size, sharers):
    model = Tiny(FAMILIES[family] | {"max_position_embeddings": 1024, "num_hidden_layers": 2})
    system, document, unrelated, *questions = random_prompts(300, 290, 40, 1, 7, 16, 30, 3, 45, 2)
    openings = [system + document, system] * 3 + [system + document]
    prompts = [opening + question for opening, question in zip(openings, questions, strict=True)]
    prompts.insert(3, unrelated)
    generations = [greedy(prompt, 40 - 3 * index) for index, prompt in enumerate(prompts)]
    with started(model, "cpu", pool_tokens=1024, requests=8, block_size=block_size) as engine:
        complete(engine, [system + document], 1)
        for generation in generations:
            engine.add(generation)
            engine.step()
        finish(engine)
    assert [7, 4] in sharers
    assert_as_transformers(model, generations)
