"""DeepSeek V2, V3 and their like: latent attention, and experts after a few dense layers."""

from typing import Any

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import (
    EXPERT_COUNT_KEYS,
    Family,
    dense_then_sparse,
    dimensions,
    experts,
    like_last_layer,
    mlp,
    stack,
)
from kvdash_inference.capacity.layers import Experts, LatentAttention, Layer, Mlp


def routed_layers(config: Config, **traits: Any) -> list[Mlp | Experts]:
    dense_layers = config.optional_size("first_k_dense_replace")
    if dense_layers >= config.layer_count or not config.optional_size(*EXPERT_COUNT_KEYS):
        return [mlp(config)] * config.layer_count
    shared_width = config.optional_size("n_shared_experts") * config.size("moe_intermediate_size")
    sparse = experts(config, shared_width=shared_width, **traits)
    return dense_then_sparse(config, dense_layers, sparse)


def latent_attention(config: Config) -> LatentAttention:
    return LatentAttention(
        heads=config.size("num_attention_heads"),
        kv_rank=config.size("kv_lora_rank"),
        rope_dim=config.size("qk_rope_head_dim"),
        nope_dim=config.size("qk_nope_head_dim"),
        value_dim=config.size("v_head_dim"),
        q_rank=config.optional_size("q_lora_rank"),
    )


def _deepseek_v2(config: Config) -> list[Layer]:
    return stack(config, latent_attention(config), routed_layers(config))


def _deepseek_v3(config: Config) -> list[Layer]:
    return stack(config, latent_attention(config), routed_layers(config, score_bias=True))


_LATENT = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}

DEEPSEEK_V2 = Family(
    _deepseek_v2,
    dimensions(vocab=102400, hidden=4096, mlp=11008, layers=32, heads=32, kv_heads=None, positions=2048)
    | _LATENT
    | {"n_routed_experts": 64, "n_shared_experts": 2, "moe_intermediate_size": 1407},
)
DEEPSEEK_V3 = Family(
    _deepseek_v3,
    dimensions(vocab=129280, hidden=7168, mlp=18432, layers=61, heads=128, kv_heads=128, positions=4096)
    | _LATENT
    | {
        "n_routed_experts": 256,
        "n_shared_experts": 1,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 2048,
        "first_k_dense_replace": 3,
    },
    mtp_head=like_last_layer,
)
GLM4_MOE_LITE = Family(
    _deepseek_v3,
    dimensions(vocab=154880, hidden=2048, mlp=10240, layers=47, heads=20, kv_heads=20, positions=202752)
    | _LATENT
    | {
        "q_lora_rank": 768,
        "qk_nope_head_dim": 192,
        "v_head_dim": 256,
        "n_routed_experts": 64,
        "n_shared_experts": 1,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 1536,
        "first_k_dense_replace": 1,
    },
    mtp_head=like_last_layer,
)
