"""Quantised checkpoints against their formats' own libraries, and against the check."""

import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.source import read_path
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from support.architectures import FAMILIES
from support.checkpoints import Tiny, random_prompts
from support.checks import ask
from support.compressed import SCHEMES, Compressed
from support.engines import assert_as_transformers, complete, settings_for, started

MADE = Path(__file__).parent / "quantised"
"""By `support.quantising`."""
CARD = find_gpu("H100-80GB")


def assert_runs_as_planned(model, backend="reference", **settings):
    """On the reference back end, which holds matrices as a GPU does."""
    planned = fit(read_path(model.folder).shape, settings_for(model.config, **settings), CARD)
    with started(model, backend, **settings) as engine:
        assert_as_transformers(model, complete(engine, random_prompts(20, 3), 3))
        held_bytes = engine.runner.check.weights_bytes
    return planned.weights_bytes, held_bytes


def made(name, folder=None, config=(), tensors=()):
    """One of the libraries' checkpoints, or a changed copy of it in `folder`."""
    whole = json.loads((MADE / name / "config.json").read_text())
    whole["quantization_config"] |= dict(config)
    if folder:
        (folder / "config.json").write_text(json.dumps(whole))
        changed = load_file(MADE / name / "model.safetensors") | dict(tensors)
        save_file({name: each for name, each in changed.items() if each is not None}, folder / "model.safetensors")
    return SimpleNamespace(config=whole, folder=folder or MADE / name)


def refusal(model, **settings):
    with pytest.raises(InputError) as raised:
        Runner.start(model.folder, Settings(kv_cache_memory_bytes=2**20, **settings), backend="reference")
    return str(raised.value)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
@pytest.mark.parametrize("name", sorted(folder.name for folder in MADE.iterdir()))
def test_awq_and_gptq_give_the_logits_of_the_library_that_made_them(name, backend):
    expected = load_file(MADE / name / "expected.safetensors")
    prompts = [expected["prompt"][: length + 1].tolist() for length in range(len(expected["prompt"]))]
    with started(made(name), backend) as engine:
        tokens = [generation.tokens[0] for generation in complete(engine, prompts, 1)]
    best = expected["logits"].log_softmax(-1).max(-1)
    assert [token.id for token in tokens] == best.indices.tolist()
    torch.testing.assert_close(
        torch.tensor([token.logprobs.chosen for token in tokens]), best.values, atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_scheme_of_compressed_tensors_gives_its_tokens_in_the_planned_bytes(scheme):
    planned_bytes, held_bytes = assert_runs_as_planned(Compressed("qwen3_moe", scheme))
    assert planned_bytes == held_bytes


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_runs_quantised_in_the_planned_bytes(family):
    planned_bytes, held_bytes = assert_runs_as_planned(Compressed(family, "FP8 by block"))
    assert planned_bytes == held_bytes


@pytest.mark.parametrize(
    ("family", "ignore"),
    [
        ("llama", "embed|layers.1.mlp.down_proj|layers.2|k_proj"),
        ("llama", "layers.0.mlp.gate_proj"),
        ("qwen3_next", "lm_head|in_proj_ba|shared_expert|layers.1.mlp.experts.3"),
        ("deepseek_v2", "lm_head|kv_a_proj_with_mqa"),
    ],
)
def test_any_module_may_be_left_out_or_quantised_and_the_headers_tell_the_check(family, ignore):
    planned_bytes, held_bytes = assert_runs_as_planned(Compressed(family, "W4A16 asymmetric", ignore))
    assert planned_bytes == held_bytes


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_each_module_may_have_its_own_order_and_is_offloaded_with_it(backend):
    model = Compressed("qwen3_moe", "W4A16 act-order", own_order=True)
    _, resident_bytes = assert_runs_as_planned(model, backend)
    _, offloaded_bytes = assert_runs_as_planned(model, backend, cpu_offload_gb=1)
    assert offloaded_bytes < 0.8 * resident_bytes


@pytest.mark.parametrize(("stacks", "scale_fmt"), [(False, "float"), (True, "ue8m0")])
def test_fp8_blocks_give_the_tokens_of_transformers_own_dequantiser(stacks, scale_fmt):
    scheme = FineGrainedFP8Config(weight_block_size=(16, 32), scale_fmt=scale_fmt)
    quantizer = SimpleNamespace(quantization_config=scheme)
    model = Tiny(FAMILIES["qwen3_moe"], save_original_format=not stacks)
    tensors, restored = load_file(model.folder / "model.safetensors"), {}
    for name in [name for name in tensors if "_proj" in name]:
        quantised = Fp8Quantize(quantizer).convert({name: tensors[name]})
        restored[name] = Fp8Dequantize(quantizer)._dequantize_one(*quantised.values(), torch.float32)
        tensors |= quantised
    save_file(load_file(model.folder / "model.safetensors") | restored, model.folder / "model.safetensors")
    model.model = type(model.model).from_pretrained(model.folder, experts_implementation="eager", dtype=torch.float32)
    (model.folder / "model.safetensors").unlink()
    model.config = model.config | {"quantization_config": scheme.to_dict()}
    Compressed.save(model, tensors)
    planned_bytes, held_bytes = assert_runs_as_planned(model)
    assert planned_bytes == held_bytes


@pytest.mark.parametrize("settings", [{}, {"quantization": "int8"}, {"quantization": "awq_marlin"}], ids=str)
@pytest.mark.parametrize("name", ["autoawq", "gptqmodel-act-order", "autogptq-by-channel"])
def test_at_16_bits_the_check_of_a_config_alone_is_what_real_and_random_weights_hold(name, settings):
    model, settings = made(name), {"dtype": "bfloat16", **settings}
    planned = fit(shape_from_config(model.config), settings_for(model.config, **settings), CARD)
    for source in (model, model.config):
        with started(source, "reference", **settings) as engine:
            assert engine.runner.check.weights_bytes == planned.weights_bytes
            assert engine.runner.find_fault() is None


def test_a_4_bit_8b_model_fits_a_12_gb_card_and_its_16_bit_original_does_not():
    on_the_card = partial(ask, gpu="RTX-3060-12GB", engine="kvdash", max_model_len=16384)
    quantised, plain = on_the_card("Qwen/Qwen3-8B-AWQ"), on_the_card("Qwen/Qwen3-8B")
    assert (quantised.verdict, quantised.warnings, plain.verdict) == ("fits", (), "refused")


def compressed(name="W4A16", weights=(), **changes):
    group = SCHEMES[name]["config_groups"]["group_0"]
    return SCHEMES[name] | {"config_groups": {"group_0": {"weights": group["weights"] | dict(weights)}}, **changes}


@pytest.mark.parametrize(
    ("scheme", "named"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes checkpoints"),
        ({"quant_method": "mxfp4"}, "mxfp4 checkpoints"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "nvfp4 checkpoints"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "awq checkpoints that have quant_algo w4a8_awq"),
        ({"quant_method": "modelopt", "quant_algo": "FP8_PB_WO"}, "quant_algo fp8_pb_wo"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "fmt e5m2"),
        ({"quant_method": "awq", "version": "GEMV"}, "version gemv"),
        ({"quant_method": "awq", "zero_point": False}, "zero_point false"),
        ({"quant_method": "gptq", "bits": 3}, "gptq checkpoints of 3 bits"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "checkpoint_format marlin"),
        ({"quant_method": "gptq", "dynamic": {"+:.*mlp.*": {"bits": 8}}}, "dynamic with settings"),
        (compressed(format="marlin-24"), "format marlin-24"),
        (compressed(weights={"type": "float"}), "type float"),
        (compressed(weights={"num_bits": 2}), "of 2 bits"),
        (compressed(sparsity_config={"format": "sparse-24-bitmask"}), "format sparse-24-bitmask"),
        (compressed(transform_config={"config_groups": {"u": {"type": "hadamard"}}}), "transform_config"),
        (compressed(config_groups={name: SCHEMES[name]["config_groups"]["group_0"] for name in SCHEMES}), "several"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_check_and_the_start_refuse_another_format_in_the_same_words(scheme, named):
    config = FAMILIES["llama"] | {"quantization_config": scheme}
    [warning] = ask(config, engine="kvdash").warnings
    with pytest.raises(InputError) as raised:
        Runner.start(config, Settings())
    assert (warning.code, warning.message) == ("engine_cannot_run", str(raised.value))
    assert named in warning.message


UP = "model.layers.0.mlp.up_proj"


@pytest.mark.parametrize(
    ("config", "tensors", "said"),
    [
        ({"group_size": 16}, {}, "q_proj.scales is [2, 64], but the config makes it [4, 64]"),
        ({"bits": 8}, {}, "q_proj.qweight is [8, 64], but the config makes it [16, 64]"),
        ({"sym": True}, {}, "q_proj has zero points, but the config makes it symmetric"),
        ({"desc_act": False}, {}, "q_proj.g_idx reorders the inputs"),
        ({}, {f"{UP}.g_idx": None}, f"has no tensor {UP}.g_idx"),
        ({}, {f"{UP}.g_idx": torch.arange(64).int()}, f"{UP}.g_idx does not give each group its share"),
        ({}, {f"{UP}.qweight": torch.ones(8, 96)}, f"{UP}.qweight is stored as torch.float32"),
        ({}, {f"{UP}.bias": torch.ones(96)}, f"has a tensor {UP}.bias"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tensors_that_disagree_with_their_config_are_refused_by_name(tmp_path, config, tensors, said):
    assert said in refusal(made("gptqmodel-act-order", tmp_path, config, tensors))


def test_quantised_tensors_beside_a_plain_config_are_refused(tmp_path):
    model = made("autoawq", tmp_path)
    del model.config["quantization_config"]
    (tmp_path / "config.json").write_text(json.dumps(model.config))
    assert "is quantised, but the config has no quantization_config" in refusal(model)


def test_an_fp8_cache_that_needs_its_scales_is_refused_with_a_way_out(tmp_path):
    def with_scale(scale):
        tensors = {"model.layers.0.self_attn.k_scale": torch.tensor(scale)}
        return made("autoawq", tmp_path, {"kv_cache_scheme": {"num_bits": 8, "type": "float"}}, tensors)

    with started(with_scale(0.1), "reference") as engine:
        assert engine.runner.settings.kv_cache_dtype == "fp8"
    assert "Set kv_cache_dtype to bfloat16" in refusal(with_scale(1.5))
    with started(with_scale(1.5), "reference", kv_cache_dtype="float32") as engine:
        assert engine.runner.find_fault() is None
