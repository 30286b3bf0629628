"""Command R and Command A: attention and the MLP run side by side, after one norm."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, mlp, stack, windowed
from kvdash_inference.capacity.layers import Layer


def _cohere(config: Config) -> list[Layer]:
    mixer = attention(config, qk_norm="width" if config.flag("use_qk_norm") else "none")
    return stack(config, mixer, mlp(config), norm_vectors=1)


def _cohere2(config: Config) -> list[Layer]:
    period = config.size("sliding_window_pattern", "_sliding_window_pattern")
    mixers = windowed(config, attention(config), lambda index: (index + 1) % period != 0)
    return stack(config, mixers, mlp(config), norm_vectors=1)


_DEFAULTS = dimensions(vocab=256000, hidden=8192, mlp=22528, layers=40, heads=64, kv_heads=None, positions=8192) | {
    "tie_word_embeddings": True
}

COHERE = Family(_cohere, _DEFAULTS)
COHERE2 = Family(_cohere2, _DEFAULTS | {"sliding_window": 4096, "sliding_window_pattern": 4})
