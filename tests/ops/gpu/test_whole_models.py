"""Tiny checkpoints through the engine on the GPU back end, against transformers."""

import pytest
import torch

from support.architectures import FAMILIES
from support.checkpoints import Tiny, random_prompts, tiny
from support.engines import assert_as_transformers, complete, draft_from, started
from support.gpu import DEVICE, IS_INTERPRETED

needs_gpu = pytest.mark.skipif(IS_INTERPRETED, reason="needs a GPU")
HOST_TIER = {"kv_offloading_size": 0.01}
SMALL = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}


def test_a_prefix_that_went_to_the_host_tier_and_back_gives_the_same_tokens():
    model = Tiny(FAMILIES["qwen3"] | SMALL)
    first, *others = random_prompts(19, 9, 14)
    with started(model, "gpu", DEVICE, pool_tokens=32, **HOST_TIER) as engine:
        generations = [each for prompts in ([first], others, [first]) for each in complete(engine, prompts, 2)]
        assert engine.scheduler.occupancy().host_cached_tokens == 16
    assert_as_transformers(model, generations)


@pytest.mark.parametrize("family", ["gemma2"] if IS_INTERPRETED else FAMILIES)
def test_drafts_give_the_same_tokens(family, monkeypatch):
    model = Tiny(FAMILIES[family] | SMALL) if IS_INTERPRETED else tiny(family)
    prompts = random_prompts(14, 2)
    with started(model, "reference", requests=2) as engine:
        answers = complete(engine, prompts, 6)
    draft_from(monkeypatch, answers, wrong_every=4)
    with started(model, "gpu", DEVICE, requests=2, spec_method="ngram") as engine:
        assert_as_transformers(model, complete(engine, prompts, 6))
    assert engine.outputs.accepted_draft_tokens > 0


@needs_gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_in_a_crowded_pool(family):
    with started(tiny(family), "gpu", DEVICE, pool_tokens=96, requests=2, max_num_seqs=8, **HOST_TIER) as engine:
        generations = complete(engine, random_prompts(20, 3, 17, 25, 9), max_tokens=70)
    assert_as_transformers(tiny(family), generations)


@needs_gpu
@pytest.mark.parametrize("settings", [{"enforce_eager": True}, {"cpu_offload_gb": 1}], ids=str)
def test_without_graphs(settings):
    with started(tiny("llama"), "gpu", DEVICE, requests=3, **settings) as engine:
        assert_as_transformers(tiny("llama"), complete(engine, random_prompts(5, 70, 200)))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("size", ["tensor_parallel_size", "pipeline_parallel_size"])
def test_two_ranks_over_nccl(size):
    with started(tiny("llama"), "gpu", DEVICE, requests=3, **{size: 2}) as engine:
        assert_as_transformers(tiny("llama"), complete(engine, random_prompts(5, 70, 200)))
