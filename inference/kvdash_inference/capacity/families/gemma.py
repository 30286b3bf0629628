"""Gemma 1 to 3. From Gemma 2 on, each branch has a norm after it too."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, mlp, stack, windowed
from kvdash_inference.capacity.layers import Layer


def _gemma(config: Config) -> list[Layer]:
    return stack(config, attention(config), mlp(config))


def _gemma2(config: Config) -> list[Layer]:
    mixers = windowed(config, attention(config), lambda index: index % 2 == 0)
    return stack(config, mixers, mlp(config), norm_vectors=4)


def _gemma3(config: Config) -> list[Layer]:
    period = config.size("sliding_window_pattern", "_sliding_window_pattern")
    mixers = windowed(config, attention(config, qk_norm="head"), lambda index: (index + 1) % period != 0)
    return stack(config, mixers, mlp(config), norm_vectors=4)


_ALL = {"head_dim": 256, "tie_word_embeddings": True}
_2B = (
    dimensions(vocab=256000, hidden=2304, mlp=9216, layers=26, heads=8, kv_heads=4, positions=8192)
    | _ALL
    | {"sliding_window": 4096}
)

GEMMA = Family(
    _gemma, dimensions(vocab=256000, hidden=3072, mlp=24576, layers=28, heads=16, kv_heads=16, positions=8192) | _ALL
)
GEMMA2 = Family(_gemma2, _2B)
GEMMA3 = Family(
    _gemma3,
    _2B | {"vocab_size": 262208, "max_position_embeddings": 131072, "sliding_window_pattern": 6},
    rotary_tables=2,
    scaling_stretches=False,
)
