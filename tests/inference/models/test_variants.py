"""Every family against transformers, in the shapes and with the options that its configs come in."""

import json

import pytest
import torch
from transformers import AutoModelForImageTextToText

from kvdash_inference.engines.kvdash.runnable import RUNNABLE_FAMILIES
from support.architectures import FAMILIES
from support.checkpoints import Tiny, random_prompts, tiny
from support.engines import assert_as_transformers, complete, started, token_ids

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
ODD = {"hidden_size": 54, "intermediate_size": 70, "num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 18}
VARIANTS = {
    "llama with biases and no grouped heads": {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4},
    "llama of odd sizes, tied": {**ODD, "tie_word_embeddings": True, "rope_scaling": None},
    "llama with linear scaling": {"rope_scaling": {"type": "linear", "factor": 2.0}},
    "mistral without a window": {"sliding_window": None, "head_dim": 24},
    "mistral with a window shorter than a block": {**ODD, "sliding_window": 5},
    "qwen2 with yarn": {"rope_scaling": YARN, "tie_word_embeddings": False},
    "qwen2 with windows in its later layers": {
        "use_sliding_window": True,
        "sliding_window": 16,
        "max_window_layers": 1,
    },
    "qwen3 with biases, tied": {**ODD, "attention_bias": True, "tie_word_embeddings": True},
    "qwen3 with tuned yarn": {"rope_scaling": {**YARN, "beta_fast": 8, "attention_factor": 1.3, "truncate": False}},
    "qwen3_moe with dense layers between": {"decoder_sparse_step": 2, "mlp_only_layers": [3], "norm_topk_prob": False},
    "qwen3_moe of odd sizes": {**ODD, "num_experts": 5, "num_experts_per_tok": 3, "moe_intermediate_size": 22},
    "qwen3_next with one attention layer": {"full_attention_interval": 4, "partial_rotary_factor": 0.5},
    "qwen3_next of odd sizes": {
        **ODD,
        "head_dim": 24,
        "linear_num_key_heads": 3,
        "linear_num_value_heads": 3,
        "linear_key_head_dim": 10,
        "linear_value_head_dim": 22,
        "linear_conv_kernel_dim": 2,
    },
    "gemma2 without caps": {"attn_logit_softcapping": None, "final_logit_softcapping": None, "sliding_window": 17},
    "gemma2 of odd sizes": {**ODD, "num_hidden_layers": 5, "attention_bias": True},
    "gemma3_text with one global layer": {"sliding_window_pattern": 6, "rope_local_base_freq": 50.0},
    "gemma3_text of odd sizes": {**ODD, "rope_scaling": None, "final_logit_softcapping": 3.0},
    "deepseek_v2 with groups and a query latent": {
        "q_lora_rank": 20,
        "topk_method": "group_limited_greedy",
        "n_group": 4,
        "topk_group": 2,
        "num_experts_per_tok": 3,
        "routed_scaling_factor": 4.0,
    },
    "deepseek_v2 with biases and plain rotation": {"attention_bias": True, "rope_scaling": None, "kv_lora_rank": 22},
    "deepseek_v3 with halves rotated": {"rope_interleave": False, "attention_bias": True, "n_shared_experts": 2},
    "deepseek_v3 without groups or a query latent": {
        "q_lora_rank": None,
        "n_group": 1,
        "topk_group": 1,
        "norm_topk_prob": False,
        "first_k_dense_replace": 0,
        "rope_scaling": {**YARN, "mscale": 1.0, "mscale_all_dim": 0.5},
    },
    "nemotron_h with biases and one group": {"use_bias": True, "mlp_bias": True, "use_conv_bias": False, "n_groups": 1},
    "nemotron_h with limited steps": {"time_step_limit": [0.3, 0.9], "conv_kernel": 3, "mamba_head_dim": 10},
    "nemotron_h without attention": {"hybrid_override_pattern": "M-M-M-"},
    "granitemoehybrid, dense and rotated": {"num_local_experts": 0, "position_embedding_type": "rope"},
    "granitemoehybrid with groups and biases": {
        "mamba_n_groups": 4,
        "mamba_proj_bias": True,
        "attention_bias": True,
        "tie_word_embeddings": True,
    },
}

PUBLISHED = [
    "HuggingFaceTB--SmolLM2-135M-Instruct",
    "Qwen--Qwen2.5-7B-Instruct",
    "Qwen--Qwen3-0.6B",
    "Qwen--Qwen3-30B-A3B",
    "Qwen--Qwen3-Next-80B-A3B-Instruct",
    "codellama--CodeLlama-7b-hf",
    "deepseek-ai--DeepSeek-V2-Lite",
    "deepseek-ai--DeepSeek-V3",
    "google--gemma-2-9b",
    "google--gemma-3-1b-it",
    "ibm-granite--granite-4.0-h-tiny",
    "meta-llama--Llama-3.2-1B-Instruct",
    "mistralai--Mistral-7B-v0.1",
    "nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "nvidia--Nemotron-H-56B-Base-8K",
]


def assert_runs_as_transformers(model, **settings):
    with started(model, **settings) as engine:
        assert_as_transformers(model, complete(engine, random_prompts(3, 33, 75)))


def shrunk(config):
    """A published config with its family's tiny sizes, and all else as it is."""
    sizes = {key: size for key, size in FAMILIES[config["model_type"]].items() if type(size) is int}
    small = {key: sizes.get(key, value) if type(value) is int else value for key, value in config.items()}
    for key in ("layer_types", "hybrid_override_pattern"):
        if key in small:
            small[key] = small[key][:8]
            small["num_hidden_layers"] = 8
    dropped = ("quantization_config", "mamba_d_head", "attention_head_dim")
    return {"head_dim": sizes["head_dim"]} | {
        key: value for key, value in small.items() if key not in dropped and not key.endswith("_token_id")
    }


def test_the_check_and_the_engine_agree_on_the_families_and_each_is_tested():
    assert RUNNABLE_FAMILIES.keys() == FAMILIES.keys()


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_runs_as_in_transformers(name):
    assert_runs_as_transformers(Tiny(FAMILIES[name.split()[0].rstrip(",")] | VARIANTS[name]))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_config_made_small_runs_as_in_transformers(shared_data, name):
    assert_runs_as_transformers(Tiny(shrunk(json.loads((shared_data / "models" / name / "config.json").read_text()))))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_config_that_transformers_saved_again_runs_the_same(family):
    model = Tiny(FAMILIES[family])
    model.model.config.save_pretrained(model.folder)
    assert_runs_as_transformers(model)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_back_end_runs_as_transformers(family):
    assert_runs_as_transformers(tiny(family), backend="reference")


@pytest.mark.parametrize(("wrapper", "family"), [("gemma3", "gemma3_text"), ("mistral3", "mistral")])
def test_a_model_with_a_vision_tower_runs_its_text_side(wrapper, family):
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 7, "num_attention_heads": 2}
    config = {
        "model_type": wrapper,
        "text_config": FAMILIES[family],
        "vision_config": {**tower, "image_size": 28, "patch_size": 14},
        "mm_tokens_per_image": 4,
        "tie_word_embeddings": wrapper == "gemma3",
    }
    assert_runs_as_transformers(Tiny(config, AutoModelForImageTextToText))


@pytest.mark.parametrize("family", FAMILIES)
def test_at_the_default_16_bits_the_error_is_like_transformers_own(family):
    """Medians, because rounding now and then sends a token to another expert."""
    model = Tiny(FAMILIES[family])
    with started(model, dtype="auto") as engine:
        [generation] = complete(engine, random_prompts(20), 60)

    def by_transformers():
        output = token_ids(generation)
        return model.logits(generation.prompt, output).float().log_softmax(1)[range(len(output)), output]

    exact, ours = by_transformers(), torch.tensor([token.logprobs.chosen for token in generation.tokens])
    model.model.bfloat16()
    assert (ours - exact).abs().median() < 2 * (by_transformers() - exact).abs().median()
