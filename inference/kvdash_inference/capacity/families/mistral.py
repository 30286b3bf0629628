"""Mistral and Mixtral: where the config has a window, every layer slides."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, experts, mlp, stack, windowed
from kvdash_inference.capacity.layers import Layer


def _mistral(config: Config) -> list[Layer]:
    return stack(config, windowed(config, attention(config), lambda _: True), mlp(config))


def _mixtral(config: Config) -> list[Layer]:
    mixers = windowed(config, attention(config), lambda _: True)
    return stack(config, mixers, experts(config, "intermediate_size"))


_7B = dimensions(vocab=32000, hidden=4096, mlp=14336, layers=32, heads=32, kv_heads=8, positions=131072)

MISTRAL = Family(_mistral, _7B | {"sliding_window": 4096})
MINISTRAL3 = Family(
    _mistral, _7B | {"vocab_size": 131072, "num_hidden_layers": 34, "head_dim": 128, "max_position_embeddings": 262144}
)
MIXTRAL = Family(_mixtral, _7B | {"num_local_experts": 8, "num_experts_per_tok": 2})
