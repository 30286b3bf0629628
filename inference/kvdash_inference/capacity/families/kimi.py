"""Kimi Linear and Kimi K3: delta attention (KDA), with latent attention in every fourth layer."""

from dataclasses import replace

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.deepseek import latent_attention
from kvdash_inference.capacity.families.parts import (
    Family,
    dense_then_sparse,
    dimensions,
    experts,
    hybrid,
    like_last_layer,
    stack,
)
from kvdash_inference.capacity.layers import DeltaNet, Layer


def _layers(config: Config) -> list[Layer]:
    linear = config.section("linear_attn_config")
    # This list counts layers from 1.
    attending = {number - 1 for number in linear.items("full_attn_layers", of=int)}
    attending = attending or set(range(4, config.layer_count, 4))
    full = replace(latent_attention(config), gated=config.flag("mla_use_output_gate"))
    mixers = hybrid(config, full, _delta_attention(config, linear), attending.__contains__)
    sparse = experts(
        config,
        shared_width=config.optional_size("num_shared_experts") * config.size("moe_intermediate_size"),
        latent_width=config.optional_size("routed_expert_hidden_size"),
        score_bias=True,
    )
    feed_forwards = dense_then_sparse(config, config.optional_size("first_k_dense_replace"), sparse)
    # Attention residuals add a norm and a query to each sublayer.
    norm_vectors = 6 if config.optional_size("attn_res_block_size") else 2
    return stack(config, mixers, feed_forwards, norm_vectors)


def _delta_attention(config: Config, linear: Config) -> DeltaNet:
    heads = linear.optional_size("num_heads") or config.size("linear_num_heads")
    head_dim = linear.optional_size("head_dim") or config.size("linear_head_dim")
    kernel = linear.optional_size("short_conv_kernel_size") or config.size("linear_conv_kernel_dim")
    gate_rank = 0 if linear.flag("use_full_rank_gate") else head_dim
    return DeltaNet(heads, heads, head_dim, head_dim, kernel, decay_rank=head_dim, gate_rank=gate_rank)


KIMI_LINEAR = Family(
    _layers,
    dimensions(vocab=163840, hidden=2304, mlp=9216, layers=27, heads=32, kv_heads=32, positions=1048576)
    | {
        "kv_lora_rank": 512,
        "qk_rope_head_dim": 64,
        "qk_nope_head_dim": 128,
        "v_head_dim": 128,
        "linear_num_heads": 32,
        "linear_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "num_experts": 256,
        "num_experts_per_token": 8,
        "num_shared_experts": 1,
        "moe_intermediate_size": 1024,
        "first_k_dense_replace": 1,
    },
    rotary_tables=0,
    mtp_head=like_last_layer,
)
