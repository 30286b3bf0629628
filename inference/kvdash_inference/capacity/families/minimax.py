"""MiniMax M2."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, experts, stack
from kvdash_inference.capacity.layers import Layer


def _layers(config: Config) -> list[Layer]:
    sparse = experts(config, "intermediate_size", score_bias=True, float32_router=True)
    return stack(config, attention(config, qk_norm="width"), sparse)


MINIMAX_M2 = Family(
    _layers,
    dimensions(vocab=200064, hidden=3072, mlp=1536, layers=62, heads=48, kv_heads=8, positions=196608)
    | {"head_dim": 128, "num_local_experts": 256, "num_experts_per_tok": 8},
)
