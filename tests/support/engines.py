"""A running engine in a test, and its comparison with transformers."""

from contextlib import contextmanager

import numpy as np
import torch

from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engine.drafting.costs import DraftCosts
from kvdash_inference.engine.drafting.drafter import NgramDrafter
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engines.kvdash.defaults import resolve
from kvdash_inference.engines.kvdash.layout import plan_layout
from kvdash_inference.hardware.cpu import cpu_device

# Neither a multiple of a block nor of a window, so that chunks end anywhere.
STEP_TOKENS = 37
# Steps overlap, as on a GPU. Drafts depend on timing, so the tests that want them fix their costs.
_USUAL = {"dtype": "float32", "max_model_len": "auto", "max_num_batched_tokens": STEP_TOKENS}
_USUAL |= {"async_scheduling": True, "spec_method": "none"}


def settings_for(config, pool_tokens=512, requests=1, **given):
    """Settings at float32 whose pool holds exactly `requests` requests of `pool_tokens`."""
    given = _USUAL | given
    shape = shape_from_config(config)
    layout = plan_layout(shape, resolve(parse_settings(given), shape, cpu_device()))
    blocks = requests * layout.blocks_for_request(pool_tokens) + 1
    return parse_settings({"kv_cache_memory_bytes": blocks * layout.block_bytes, **given})


@contextmanager
def started(model, backend=None, device="cpu", **settings):
    """An engine on a `Tiny`, or on a config with random weights."""
    config, source = (model, model) if isinstance(model, dict) else (model.config, model.folder)
    with Runner.start(source, settings_for(config, **settings), device, backend=backend) as runner:
        yield Engine(runner)


class Counting:
    """A mask that allows only the token after the last one."""

    def __init__(self, last, vocab_size, period=1000):
        self.last, self.tokens, self.period = last, np.arange(-(-vocab_size // 32) * 32), period

    def accept(self, token_id):
        self.last = token_id

    def allowed(self, drafts=()):
        rows = [(self.last + 1) % self.period]
        while len(rows) <= len(drafts) and drafts[len(rows) - 1] == rows[-1]:
            rows.append((rows[-1] + 1) % self.period)
        return np.packbits(self.tokens == np.c_[rows], axis=1, bitorder="little").view(np.int32)


def free_drafts(monkeypatch):
    monkeypatch.setattr(DraftCosts, "slowdown", lambda *_: 1.0)


def draft_from(monkeypatch, generations, wrong_every):
    """Each request with one of these prompts is drafted its answer, with some tokens changed."""
    answers = {tuple(each.prompt): token_ids(each) for each in generations}

    def drafts(request):
        answer = enumerate(answers[tuple(request.prompt)], 1)
        guesses = [token // 2 if place % wrong_every == 0 else token for place, token in answer]
        return guesses[len(request.output_tokens) :][:5]

    monkeypatch.setattr(NgramDrafter, "propose", lambda _, requests: {each: drafts(each) for each in requests})


def greedy(prompt, max_tokens, salt=b""):
    return Generation(prompt, SamplingParams(max_tokens, logprobs=0), cache_salt=salt)


def complete(engine, prompts, max_tokens=12, salt=b""):
    generations = [greedy(prompt, max_tokens, salt) for prompt in prompts]
    engine.add(*generations)
    finish(engine)
    return generations


def finish(engine):
    for _ in range(20_000):
        if not engine.has_work:
            return
        engine.step()
    raise AssertionError(f"the engine is stuck: {engine.scheduler.occupancy()}")


def token_ids(generation):
    return [token.id for token in generation.tokens]


def assert_as_transformers(model, generations):
    """The same tokens, with the same probabilities: a small mistake often leaves the likeliest token alone."""
    for generation in generations:
        assert len(generation.tokens) == generation.params.max_tokens
        expected = model.logits(generation.prompt, token_ids(generation)).log_softmax(-1).max(-1)
        assert token_ids(generation) == expected.indices.tolist()
        logprobs = torch.tensor([token.logprobs.chosen for token in generation.tokens])
        torch.testing.assert_close(logprobs, expected.values, rtol=0, atol=2e-4)
