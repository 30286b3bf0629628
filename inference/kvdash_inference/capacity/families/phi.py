"""Phi 1 to 4. Phi-4 is of the family `phi3`."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, experts, mlp, stack, windowed
from kvdash_inference.capacity.layers import Layer


def _phi(config: Config) -> list[Layer]:
    # One norm serves both sublayers, and it has a bias.
    mixer = attention(config, qkv_bias=True, out_bias=True)
    return stack(config, mixer, mlp(config, gated=False, bias=True))


def _phi3(config: Config) -> list[Layer]:
    return stack(config, windowed(config, attention(config), lambda _: True), mlp(config))


def _phi_moe(config: Config) -> list[Layer]:
    mixers = windowed(config, attention(config), lambda _: True)
    return stack(config, mixers, experts(config, "intermediate_size"), norm_vectors=4)


PHI = Family(
    _phi,
    dimensions(vocab=51200, hidden=2048, mlp=8192, layers=24, heads=32, kv_heads=None, positions=2048)
    | {"partial_rotary_factor": 0.5},
    final_norm_vectors=2,
    head_bias=True,
)
PHI3 = Family(_phi3, dimensions(vocab=32064, hidden=3072, mlp=8192, layers=32, heads=32, kv_heads=None, positions=4096))
PHI_MOE = Family(
    _phi_moe,
    dimensions(vocab=32064, hidden=4096, mlp=6400, layers=32, heads=32, kv_heads=8, positions=131072)
    | {"num_local_experts": 16, "num_experts_per_tok": 2},
    final_norm_vectors=2,
)
