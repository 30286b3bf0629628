"""Checkpoints as people have them: in every usual form, damaged, or beside the wrong config."""

import json
import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.runner import Runner
from kvdash_inference.errors import InputError
from support.architectures import FAMILIES
from support.checkpoints import Tiny, random_prompts, tiny
from support.engines import assert_as_transformers, complete, started

LLAMA = FAMILIES["llama"]
UP = "model.layers.2.mlp.up_proj.weight"


def rewrite(model, change):
    path = model.folder / "model.safetensors"
    tensors = change(load_file(path))
    save_file({name: tensor.clone() for name, tensor in tensors.items() if tensor is not None}, path)
    return model


def assert_loads(model):
    with started(model) as engine:
        assert_as_transformers(model, complete(engine, random_prompts(20), 4))
        return engine.runner.check.weights_bytes


def refusal(folder):
    with pytest.raises(InputError) as raised:
        Runner.start(folder, Settings(max_model_len=64, kv_cache_memory_bytes=2**20), backend="reference")
    assert raised.value.field == "model"
    return str(raised.value)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen3_moe", "model.layers.0.mlp.experts.7.gate_proj.weight"),
        ("qwen3_next", "model.layers.0.linear_attn.in_proj_qkvz.weight"),
        ("deepseek_v3", "model.layers.1.mlp.gate.e_score_correction_bias"),
        ("nemotron_h", "backbone.layers.4.mixer.experts.0.up_proj.weight"),
        ("nemotron_h", "backbone.embeddings.weight"),
        ("granitemoehybrid", "model.layers.0.block_sparse_moe.input_linear.weight"),
    ],
)
def test_the_tiny_checkpoints_have_the_published_names_and_not_transformers_inner_ones(family, name):
    assert name in load_file(tiny(family).folder / "model.safetensors")


def test_a_sharded_checkpoint_loads_and_a_consolidated_copy_beside_it_is_left_alone():
    model = Tiny(LLAMA, max_shard_size="100KB")
    assert len(list(model.folder.glob("*.safetensors"))) > 3
    (model.folder / "consolidated.safetensors").write_bytes(b"the same weights under other names")
    assert_loads(model)


@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v3"])
def test_experts_may_be_stored_as_stacks(family):
    model = Tiny(FAMILIES[family], save_original_format=False)
    assert "model.layers.1.mlp.experts.gate_up_proj" in load_file(model.folder / "model.safetensors")
    assert_loads(model)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_tensors_are_widened_exactly(dtype):
    model = Tiny(LLAMA)
    model.model.load_state_dict({name: tensor.to(dtype) for name, tensor in model.model.state_dict().items()})
    assert_loads(rewrite(model, lambda tensors: {name: tensor.to(dtype) for name, tensor in tensors.items()}))


@pytest.mark.parametrize("keeps_embedding", [True, False])
def test_a_tied_table_may_be_stored_twice_or_as_the_output_layer_and_is_held_once(keeps_embedding):
    def with_head(tensors):
        table = tensors["model.embed_tokens.weight"]
        return tensors | {"lm_head.weight": table, "model.embed_tokens.weight": table if keeps_embedding else None}

    assert assert_loads(rewrite(Tiny(FAMILIES["qwen2"]), with_head)) == assert_loads(tiny("qwen2"))


def test_an_output_layer_of_its_own_wins_over_a_config_that_ties_it():
    model = Tiny(LLAMA)
    (model.folder / "config.json").write_text(json.dumps(LLAMA | {"tie_word_embeddings": True}))
    assert_loads(model)


def test_saved_buffers_and_layers_that_predict_further_tokens_are_passed_over():
    spare = ["model.layers.0.self_attn.rotary_emb.inv_freq", "model.layers.4.eh_proj.weight", "mtp.fc.weight"]
    model = Tiny(FAMILIES["deepseek_v3"] | {"num_nextn_predict_layers": 1})
    assert_loads(rewrite(model, lambda tensors: tensors | dict.fromkeys(spare, torch.ones(4))))


@pytest.mark.parametrize(
    ("name", "tensor", "said"),
    [
        (UP, None, "has no tensor {}"),
        ("lm_head.weight", None, "has no tensor {}"),
        (UP, torch.ones(96, 32), "{} is [96, 32], but the config makes it [96, 64]"),
        (UP, torch.ones(96, 64, dtype=torch.int8), "{} is stored as torch.int8"),
        ("model.layers.1.self_attn.q_norm.weight", torch.ones(16), "has a tensor {}"),
        ("model.layers.4.input_layernorm.weight", torch.ones(64), "has a tensor {}"),
        ("model.norm.bias", torch.ones(64), "has a tensor {}"),
        ("lm_head.bias", torch.ones(251), "has a tensor {}"),
    ],
)
def test_a_mismatched_checkpoint_fails_with_the_tensors_name(name, tensor, said):
    model = rewrite(Tiny(LLAMA), lambda tensors: tensors | {name: tensor})
    assert said.format(name) in refusal(model.folder)


def test_a_truncated_file_fails_with_the_name_of_the_first_tensor_that_it_cuts():
    model = Tiny(LLAMA)
    path = model.folder / "model.safetensors"
    content = path.read_bytes()
    path.write_bytes(content[: content.index(load_file(path)[UP].numpy().tobytes()) + 100])
    assert f"end in the tensor {UP}" in refusal(model.folder)


def test_a_missing_shard_is_named_with_a_tensor_that_it_should_hold():
    model = Tiny(LLAMA, max_shard_size="100KB")
    weight_map = json.loads((model.folder / "model.safetensors.index.json").read_text())["weight_map"]
    (model.folder / weight_map[UP]).unlink()
    said = refusal(model.folder)
    assert any(f"{name} should be in {weight_map[UP]}" in said for name in weight_map)


def test_an_index_cannot_point_outside_the_folder(tmp_path):
    shutil.copy(tiny("llama").folder / "config.json", tmp_path)
    elsewhere = str(tiny("llama").folder / "model.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {UP: elsewhere}}))
    assert "not in the model's folder" in refusal(tmp_path)


def test_a_pointer_left_by_git_lfs_is_called_that():
    model = Tiny(LLAMA)
    (model.folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    assert "git lfs pull" in refusal(model.folder)


def test_pickled_weights_are_not_loaded(tmp_path):
    shutil.copy(tiny("llama").folder / "config.json", tmp_path)
    torch.save(tiny("llama").model.state_dict(), tmp_path / "pytorch_model.bin")
    assert "Only safetensors are loaded" in refusal(tmp_path)


def test_code_in_the_models_folder_is_not_run_even_when_trusted():
    model = Tiny(LLAMA | {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}})
    (model.folder / "own.py").write_text(f"open({str(model.folder / 'ran')!r}, 'w')")
    with started(model, trust_remote_code=True) as engine:
        assert_as_transformers(model, complete(engine, random_prompts(5), 2))
    assert not (model.folder / "ran").exists()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 4000), st.binary(max_size=3), st.booleans())
def test_a_damaged_header_gives_a_start_or_a_message(tmp_path_factory, place, damage, is_cut):
    folder = shutil.copytree(tiny("llama").folder, tmp_path_factory.getbasetemp() / "damaged", dirs_exist_ok=True)
    content = (folder / "model.safetensors").read_bytes()
    rest = b"" if is_cut else content[place + len(damage) :]
    (folder / "model.safetensors").write_bytes(content[:place] + damage + rest)
    try:
        Runner.start(folder, Settings(kv_cache_memory_bytes=2**20), backend="reference").close()
    except InputError as error:
        assert error.field == "model"
    else:
        assert not is_cut
