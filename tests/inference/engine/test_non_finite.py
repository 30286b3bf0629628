"""Logits that are not finite end their request, or the engine if every input gives them."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from kvdash_inference.engine.failures import EngineFailed
from kvdash_inference.engine.launch import Launch
from kvdash_inference.engine.process import serve
from kvdash_inference.errors import InputError
from support.architectures import FAMILIES
from support.checkpoints import Tiny, random_prompts
from support.engines import assert_as_transformers, complete, finish, greedy, started

BAD_TOKEN = 2


def damaged(family, name, row):
    model = Tiny(FAMILIES[family] | {"tie_word_embeddings": False})
    tensors = load_file(model.folder / "model.safetensors")
    next(tensor for key, tensor in tensors.items() if name in key)[row, 0] = torch.nan
    save_file(tensors, model.folder / "model.safetensors")
    return model


@pytest.mark.parametrize("family", ["llama", "nemotron_h"])
def test_one_input_fails_alone_and_harms_no_other(family):
    model = damaged(family, "embed", BAD_TOKEN)
    prompts = random_prompts(20, 33)
    with started(model, requests=2) as engine:
        neighbour, bad = greedy(prompts[0], 12), greedy([BAD_TOKEN] * 16 + [5], 12)
        engine.add(bad, neighbour)
        finish(engine)
        later = complete(engine, prompts[1:])

    assert (bad.tokens, bad.is_finished, engine.corrupted_requests) == ([], True, 1)
    assert "logits for this request are not finite" in bad.error
    assert engine.scheduler.occupancy().active_blocks == 0
    assert_as_transformers(model, [neighbour, *later])


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "nemotron_h"])
def test_no_block_of_a_request_that_failed_is_reused(family):
    model, [opening] = damaged(family, "embed", BAD_TOKEN), random_prompts(40)
    with started(model, requests=2, kv_offloading_size=0.01) as engine:
        [bad] = complete(engine, [[*opening, BAD_TOKEN]])
        [later] = complete(engine, [opening])

    assert bad.error
    assert later.cached_tokens == 0
    assert_as_transformers(model, [later])


@pytest.mark.parametrize("settings", [{}, {"dtype": "bfloat16", "quantization": "int8"}])
def test_an_engine_that_fails_on_any_input_ends(settings):
    model = damaged("llama", "down_proj", 3)
    with started(model, **settings) as engine, pytest.raises(EngineFailed, match="one token"):
        complete(engine, random_prompts(9))


def test_damaged_weights_are_refused_before_the_port_opens(monkeypatch):
    model, events = damaged("llama", "down_proj", 3), []
    monkeypatch.setattr("gc.freeze", lambda: None)

    with pytest.raises(InputError, match=r"not finite\. The weights may be damaged"):
        serve(Launch(str(model.folder), "tiny", "cpu", {"dtype": "float32"}), events.append)

    assert "ready" not in [event["event"] for event in events]
