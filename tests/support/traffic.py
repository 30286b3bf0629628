"""Requests of every kind that come, stop and leave at random, and what each would get alone."""

from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.sampling import Sampler, SamplingParams
from kvdash_inference.engine.text import Detokenizer
from support.engines import Counting, finish, started, token_ids

# With few tokens to choose from, the text repeats and stops come up.
FEW_TOKENS = dict.fromkeys(range(3), 100.0)
SAMPLING = [
    {},
    {"logprobs": 2},
    {"logit_bias": FEW_TOKENS, "temperature": 0.3},
    {"logit_bias": FEW_TOKENS, "temperature": 1, "frequency_penalty": 0.05, "top_p": 0.8},
    {"logit_bias": FEW_TOKENS | {3: 98.5}, "temperature": 1, "stop_token_ids": frozenset({3})},
    {"logit_bias": FEW_TOKENS, "temperature": 1, "stop": ("1 2 ", " 0 0 0")},
    {"repetition_penalty": 1.05, "presence_penalty": 0.01, "temperature": 0.1, "top_k": 3},
]


def spell(token_ids):
    return "".join(f" {token_id}" for token_id in token_ids)


def generation_of(prompt, params, is_masked, vocab_size):
    generation = Generation(prompt, params, detokenizer=Detokenizer(spell, prompt, params.stop))
    if is_masked:
        generation.sampler = Sampler(params, prompt, Counting(0, vocab_size, period=5))
    return generation


def run_traffic(engine, rng, count=24):
    """Prompts are often an earlier request's tokens, so that its blocks are read again."""
    generations = []
    while len(generations) < count:
        if rng.random() < 0.4:
            earlier = rng.choice(generations) if generations else None
            prompt = [*earlier.prompt, *token_ids(earlier)][: rng.randint(0, 35)] if earlier else []
            prompt += rng.choices(range(4), k=rng.randint(1, 5))
            params = SamplingParams(rng.randint(1, 40), seed=len(generations), **rng.choice(SAMPLING))
            generations.append(generation_of(prompt, params, rng.random() < 0.2, engine.runner.vocab_size))
            engine.add(generations[-1])
        if generations and rng.random() < 0.1:
            engine.abort(rng.choice(generations[-8:]))
        if engine.has_work:
            engine.step()
    finish(engine)
    return generations


def assert_as_alone(config, generations, **settings):
    """On the CPU, a token's logits are the same bit for bit in any batch."""
    with started(config, async_scheduling=False, enable_prefix_caching=False, **settings) as engine:
        for ours in generations:
            alone = generation_of(ours.prompt, ours.params, ours.sampler.mask, engine.runner.vocab_size)
            engine.add(alone)
            finish(engine)
            assert ours.tokens == (alone.tokens if ours.is_finished else alone.tokens[: len(ours.tokens)])
    assert {each.tokens[-1].finish_reason for each in generations if each.tokens} == {None, "stop", "length"}
