"""OLMo 2 and 3, and OLMoE: queries and keys are normalised over their whole width."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, experts, mlp, stack, windowed
from kvdash_inference.capacity.layers import Layer


def _olmo(config: Config) -> list[Layer]:
    mixers = windowed(config, attention(config, qk_norm="width"), lambda index: (index + 1) % 4 != 0)
    return stack(config, mixers, mlp(config))


def _olmoe(config: Config) -> list[Layer]:
    return stack(config, attention(config, qk_norm="width"), experts(config, "intermediate_size"))


_7B = dimensions(vocab=50304, hidden=4096, mlp=11008, layers=32, heads=32, kv_heads=None, positions=2048)

OLMO2 = Family(_olmo, _7B)
OLMO3 = Family(_olmo, _7B | {"sliding_window": 4096})
OLMOE = Family(
    _olmoe,
    dimensions(vocab=50304, hidden=2048, mlp=2048, layers=16, heads=16, kv_heads=None, positions=4096)
    | {"num_experts": 64, "num_experts_per_tok": 8},
)
