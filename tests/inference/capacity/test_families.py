"""Every family against transformers, whose models are built with no memory on torch's meta device."""

import copy

import pytest
import torch
import transformers

from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.families.registry import FAMILIES, MULTIMODAL
from kvdash_inference.capacity.layers import Attention, CompressedAttention, StateMixer
from kvdash_inference.capacity.weights import parameter_count

TEXT_SIDES = {text for text, _ in MULTIMODAL.values()} - {"mistral", "deepseek_v3", "kimi_linear"}
NOT_IN_TRANSFORMERS = {"kimi_k2", "kimi_k3", "minimax_m3"}
# What transformers leaves without a usable default.
NEEDED = {
    "bamba": {"attn_layer_indices": [2]},
    "deepseek_v2": {"num_experts_per_tok": 6},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 3},
    "lfm2": {"full_attn_idxs": [1, 4]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3},
    "ministral": {"head_dim": 128},
    "nemotron_h": {"num_hidden_layers": 4},
}
KINDS = {"sliding": "sliding_attention", "chunked": "chunked_attention"}


def assert_agrees_with_transformers(values, auto_model):
    shape = shape_from_config(values)
    config = transformers.AutoConfig.for_model(**copy.deepcopy(values))
    with torch.device("meta"):
        model = auto_model.from_config(config)
    saved = {name: tensor for name, tensor in model.state_dict().items() if "lm_head.weight" not in name}
    saved = {name: tensor for name, tensor in saved.items() if not name.endswith("layer_scalar")}
    head_elements = 0 if config.tie_word_embeddings else model.get_output_embeddings().weight.numel()
    # What merges DeepSeek V4's residual streams has five scalars.
    saved = {name: tensor for name, tensor in saved.items() if not name.endswith(("hc_base", "hc_scale"))}
    assert parameter_count(shape) == sum(tensor.numel() for tensor in saved.values()) + head_elements

    text = config.get_text_config()
    assert shape.max_positions == text.max_position_embeddings
    for layer, kind in zip(shape.layers, getattr(text, "layer_types", None) or (), strict=False):
        if isinstance(layer.mixer, StateMixer):
            assert kind in ("linear_attention", "conv")
        elif isinstance(layer.mixer, CompressedAttention):
            assert layer.mixer.ratio == text.compress_rates.get(kind, 0)
        elif layer.mixer and layer.mixer.top_tokens:
            assert kind == "indexed_attention"
        elif layer.mixer:
            assert kind == KINDS.get(layer.mixer.kind, "full_attention")
    if any(isinstance(mixer, Attention) and mixer.kind == "sliding" for mixer in shape.mixers):
        assert shape.window_tokens == text.sliding_window


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - TEXT_SIDES - NOT_IN_TRANSFORMERS))
def test_a_config_that_leaves_out_nearly_all_has_transformers_shape(family):
    values = {"model_type": family, "num_hidden_layers": 6} | NEEDED.get(family, {})
    assert_agrees_with_transformers(values, transformers.AutoModelForCausalLM)


@pytest.mark.parametrize("family", sorted(MULTIMODAL.keys() - NOT_IN_TRANSFORMERS))
def test_a_tower_and_its_text_side_have_transformers_shape(family):
    values = {"model_type": family, "tie_word_embeddings": False, "text_config": {"num_hidden_layers": 6}}
    values["vision_config"] = {"depth" if "qwen" in family else "num_hidden_layers": 2}
    if family == "gemma3":
        values["vision_config"]["vision_use_head"] = False
    if family == "qwen2_vl":
        values["vision_config"]["hidden_size"] = 8192
    assert_agrees_with_transformers(values, transformers.AutoModelForImageTextToText)


@pytest.mark.parametrize(
    "values",
    [
        {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "head_dim": 96, "tie_word_embeddings": True},
        {"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 4},
        {"model_type": "qwen3_moe", "decoder_sparse_step": 2, "mlp_only_layers": [3]},
        {"model_type": "deepseek_v3", "q_lora_rank": None, "first_k_dense_replace": 1, "n_shared_experts": 2},
        {"model_type": "granitemoehybrid", "num_local_experts": 0, "layer_types": ["mamba", "attention"] * 3},
        {"model_type": "nemotron_h", "hybrid_override_pattern": "MEM*E-", "moe_latent_size": 512},
        {"model_type": "gemma4_text", "num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"layer_types": ["sliding_attention", "full_attention"] * 3},
        {"model_type": "gemma4_text", "attention_k_eq_v": True, "num_global_key_value_heads": 2}
        | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 704},
        {"model_type": "glm_moe_dsa", "indexer_types": ["full", "full", "shared"] * 2},
        {"model_type": "deepseek_v4", "compress_ratios": [0, 0, 4, 128, 4, 128, 0], "num_hash_layers": 1},
        {"model_type": "kimi_linear", "linear_attn_config": {"full_attn_layers": [4, 6], "kda_layers": [1, 2, 3, 5]}},
        {"model_type": "minimax_m3_vl_text", "moe_layer_freq": [0, 1, 1] * 2}
        | {"sparse_attention_config": {"sparse_attention_freq": [0, 0, 1] * 2, "sparse_num_index_heads": 2}},
        {"model_type": "cohere", "use_qk_norm": True, "num_key_value_heads": 8},
        {"model_type": "llama4_text", "interleave_moe_layer_step": 2, "no_rope_layers": [1, 0, 1, 1, 0, 1]},
    ],
    ids=lambda values: values["model_type"],
)
def test_a_familys_options_change_the_shape_as_in_transformers(values):
    assert_agrees_with_transformers(values | {"num_hidden_layers": 6}, transformers.AutoModelForCausalLM)


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - NOT_IN_TRANSFORMERS))
def test_the_default_depth_is_transformers_and_its_saved_config_reads_the_same(family):
    needed = {"num_experts_per_tok": 6} if family == "deepseek_v2" else {}
    config = transformers.AutoConfig.for_model(family, **needed)
    ours = shape_from_config({"model_type": family, "hidden_size": config.hidden_size} | needed)
    saved = shape_from_config(config.to_dict())
    assert len(ours.layers) == config.num_hidden_layers
    assert ours.layers == saved.layers
