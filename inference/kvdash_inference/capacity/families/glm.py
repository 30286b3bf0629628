"""GLM-4, and GLM-4.5 with its experts."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.deepseek import routed_layers
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, like_last_layer, mlp, stack
from kvdash_inference.capacity.layers import Layer


def _glm(config: Config) -> list[Layer]:
    return stack(config, attention(config, out_bias=False), mlp(config))


def _glm4(config: Config) -> list[Layer]:
    return stack(config, attention(config, out_bias=False), mlp(config), norm_vectors=4)


def _glm4_moe(config: Config) -> list[Layer]:
    qk_norm = "head" if config.flag("use_qk_norm") else "none"
    mixer = attention(config, out_bias=False, qk_norm=qk_norm)
    return stack(config, mixer, routed_layers(config, score_bias=True, float32_router=True))


GLM4 = Family(
    _glm4,
    dimensions(vocab=151552, hidden=4096, mlp=13696, layers=40, heads=32, kv_heads=2, positions=131072)
    | {"head_dim": 128, "attention_bias": True, "partial_rotary_factor": 0.5},
)
GLM = Family(_glm, GLM4.defaults)
GLM4_MOE = Family(
    _glm4_moe,
    dimensions(vocab=151552, hidden=4096, mlp=10944, layers=46, heads=96, kv_heads=8, positions=131072)
    | {
        "partial_rotary_factor": 0.5,
        "n_routed_experts": 128,
        "n_shared_experts": 1,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 1408,
        "first_k_dense_replace": 1,
    },
    mtp_head=like_last_layer,
)
