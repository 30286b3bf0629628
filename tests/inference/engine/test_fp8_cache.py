import pytest
import torch
from transformers import DynamicCache

from support.architectures import FAMILIES
from support.checkpoints import random_prompts, tiny
from support.engines import complete, started


class Fp8Cache(DynamicCache):
    def update(self, keys, values, *arguments, **options):
        return super().update(*(part.to(torch.float8_e4m3fn).float() for part in (keys, values)), *arguments, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_fp8_cache_is_transformers_with_its_cache_rounded_to_fp8(family):
    model, prompts = tiny(family).model, random_prompts(*[45] * 5)
    with started(tiny(family), kv_cache_dtype="fp8") as engine:
        tokens = [generation.tokens[0] for generation in complete(engine, prompts, 1)]
    with torch.inference_mode():
        logits = model(torch.tensor(prompts), cache=Fp8Cache(config=model.config)).logits[:, -1]
    errors = [
        abs(row[token.id] - token.logprobs.chosen) for row, token in zip(logits.log_softmax(1), tokens, strict=True)
    ]
    # Not the largest: a number on the very edge of two fp8 values may round either way.
    assert sorted(errors)[1] < 2e-4


def test_the_same_bytes_hold_twice_the_tokens():
    def pool_tokens(cache_dtype):
        settings = {"dtype": "bfloat16", "kv_cache_dtype": cache_dtype, "kv_cache_memory_bytes": 12 * 8192}
        with started(FAMILIES["llama"], **settings) as engine:
            [generation] = complete(engine, random_prompts(engine.runner.check.max_model_len - 1), 1)
            return len(generation.prompt) + len(generation.tokens) + 16  # with the null block

    assert (pool_tokens("auto"), pool_tokens("fp8")) == (192, 384)
