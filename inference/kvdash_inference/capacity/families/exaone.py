"""EXAONE 4: three sliding layers to a full one, where the config has a window."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, mlp, stack, windowed
from kvdash_inference.capacity.layers import Layer


def _layers(config: Config) -> list[Layer]:
    mixers = windowed(config, attention(config, qk_norm="head"), lambda index: (index + 1) % 4 != 0)
    return stack(config, mixers, mlp(config))


EXAONE4 = Family(
    _layers,
    dimensions(vocab=102400, hidden=4096, mlp=16384, layers=32, heads=32, kv_heads=32, positions=2048)
    | {"sliding_window": 4096},
)
