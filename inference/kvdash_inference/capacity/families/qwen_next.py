"""Qwen3-Next and Qwen 3.5: gated delta nets, with gated attention in every fourth layer."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, hybrid, like_last_layer, stack
from kvdash_inference.capacity.families.qwen import sparse_layers
from kvdash_inference.capacity.layers import DeltaNet, Layer


def _layers(config: Config) -> list[Layer]:
    delta_net = DeltaNet(
        key_heads=config.size("linear_num_key_heads"),
        value_heads=config.size("linear_num_value_heads"),
        key_dim=config.size("linear_key_head_dim"),
        value_dim=config.size("linear_value_head_dim"),
        conv_kernel=config.size("linear_conv_kernel_dim"),
    )
    interval = config.size("full_attention_interval")
    full = attention(config, qk_norm="head", gated=True)
    mixers = hybrid(config, full, delta_net, lambda index: (index + 1) % interval == 0)
    return stack(config, mixers, sparse_layers(config, shared=True))


_MIXERS = {
    "head_dim": 256,
    "partial_rotary_factor": 0.25,
    "full_attention_interval": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
}
_SPARSE = _MIXERS | {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512}

QWEN3_NEXT = Family(
    _layers,
    dimensions(vocab=151936, hidden=2048, mlp=5632, layers=48, heads=16, kv_heads=2, positions=32768)
    | _SPARSE
    | {"num_experts": 512, "num_experts_per_tok": 10, "num_nextn_predict_layers": 1},
    mtp_head=like_last_layer,
)
QWEN3_5 = Family(
    _layers,
    dimensions(vocab=248320, hidden=4096, mlp=12288, layers=32, heads=16, kv_heads=4, positions=32768) | _MIXERS,
    mtp_head=like_last_layer,
)
QWEN3_5_MOE = Family(
    _layers,
    dimensions(vocab=248320, hidden=2048, mlp=5632, layers=40, heads=16, kv_heads=2, positions=32768)
    | _SPARSE
    | {"num_experts": 256, "num_experts_per_tok": 8},
    mtp_head=like_last_layer,
)
