import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from kvdash_inference.capacity.catalogue import model_names
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.shape_json import shape_from_json, shape_to_json
from kvdash_inference.capacity.source import read_model
from kvdash_inference.capacity.weights import stage_weights
from kvdash_inference.errors import InputError
from support.shapes import WIDE, shape_of


def write_model(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def weights_bytes(model):
    return stage_weights(model.shape, Parallelism(), "bfloat16")[0].total_bytes


@pytest.mark.parametrize(
    "typed",
    [
        "meta-llama/Llama-3.1-8B-Instruct",
        "META-LLAMA/llama-3.1-8b-instruct",
        "Llama 3.1 8B",
        "https://huggingface.co/meta-llama/Llama-3.1-8B-Instruct",
    ],
)
def test_a_catalogue_model_is_found_by_hub_id_or_short_name(typed):
    model = read_model(typed)
    assert (model.name, model.origin) == ("meta-llama/Llama-3.1-8B-Instruct", "catalogue")


@pytest.mark.parametrize(
    ("typed", "candidate"), [("mistral-7b", "Mistral-7B-v0.1"), ("llama 70b", "Llama-3.3-70B-Instruct")]
)
def test_an_ambiguous_name_lists_its_candidates(typed, candidate):
    with pytest.raises(InputError, match=f"could mean .*{candidate}"):
        read_model(typed)


def test_a_relative_folder_that_exists_wins_over_a_hub_id(tmp_path):
    write_model(tmp_path / "Qwen/Qwen3-8B", WIDE)
    assert read_model("Qwen/Qwen3-8B", base=tmp_path).shape == shape_of(WIDE)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("./gone", "no file or folder"),
        ("empty", "no config.json at"),
        (" ", "Name a model"),
        ("x y!" * 100, "is no Hub id"),
    ],
)
def test_what_names_no_model_is_refused(tmp_path, typed, words):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=words):
        read_model(typed, base=tmp_path)


def test_the_quantisation_file_beside_a_config_is_kept_with_it(tmp_path):
    quantisation = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (write_model(tmp_path, WIDE) / "hf_quant_config.json").write_text(json.dumps(quantisation))
    model = read_model(tmp_path / "config.json")
    assert (model.shape.quantization.bits, model.shape.kv_cache_dtype) == (8, "fp8")
    assert read_model(model.config).shape == model.shape


def test_headers_win_over_the_shape_and_count_only_what_is_loaded(tmp_path):
    tensors = {
        "model.embed_tokens.weight": np.zeros(1000, np.float32),
        "model.layers.0.mlp.up_proj.qweight": np.zeros(300, np.int32),
        "model.layers.0.mlp.up_proj.weight_scale": np.zeros(10, np.float32),
        "lm_head.weight": np.zeros(1000, np.float32),
        "model.layers.1.next_token_head.weight": np.zeros(77, np.float16),
    }
    save_file(
        tensors,
        write_model(tmp_path, WIDE | {"num_hidden_layers": 1, "tie_word_embeddings": True}) / "model.safetensors",
    )
    model = read_model(tmp_path)
    assert weights_bytes(model) == 2 * 1000 + 4 * 300 + 4 * 10
    assert shape_from_json(json.loads(json.dumps(shape_to_json(model.shape)))) == model.shape


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", (2).to_bytes(8, "little") + b"[]"])
def test_the_shape_answers_where_a_header_is_damaged(tmp_path, content):
    (write_model(tmp_path, WIDE) / "model.safetensors").write_bytes(content)
    assert read_model(tmp_path).shape == shape_of(WIDE)


def test_a_real_checkpoints_headers_agree_with_its_shape(smollm_folder):
    model = read_model(smollm_folder)
    assert model.shape.stored_layers
    assert weights_bytes(model) == weights_bytes(read_model("SmolLM2-135M")) == 2 * 134_515_008


def test_every_catalogue_shape_survives_json():
    for shape in map(shape_of, model_names()):
        assert shape_from_json(json.loads(json.dumps(shape_to_json(shape)))) == shape


def test_the_catalogue_agrees_with_the_models_own_configs(shared_data):
    folders = (shared_data / "models" / name.replace("/", "--") for name in model_names())
    configs = [folder / "config.json" for folder in folders if folder.is_dir()]
    assert len(configs) >= 55
    for config in configs:
        assert read_model(config).shape == shape_of(config.parent.name.replace("--", "/")), config.parent.name


def test_an_offline_check_imports_nothing_heavy():
    program = (
        "import sys, kvdash_inference.engines.kvdash.fit, kvdash_inference.hardware.catalogue;"
        "from kvdash_inference.capacity.source import read_model; read_model('qwen3-8b');"
        "print({'torch', 'django', 'numpy', 'huggingface_hub', 'psutil', 'pynvml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
