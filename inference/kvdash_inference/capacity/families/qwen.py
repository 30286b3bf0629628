"""Qwen 1.5 to 3, dense and with experts."""

import operator
from collections.abc import Callable

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import (
    EXPERT_COUNT_KEYS,
    Family,
    attention,
    dimensions,
    experts,
    mlp,
    stack,
    windowed,
)
from kvdash_inference.capacity.layers import Attention, Experts, Layer, Mlp


def sparse_layers(config: Config, *, shared: bool) -> list[Mlp | Experts]:
    dense = mlp(config)
    if not config.optional_size(*EXPERT_COUNT_KEYS):
        return [dense] * config.layer_count
    shared_width = config.optional_size("shared_expert_intermediate_size") if shared else 0
    sparse = experts(config, shared_width=shared_width, shared_gate=shared)
    step = config.optional_size("decoder_sparse_step") or 1
    dense_at = set(config.items("mlp_only_layers", of=int))
    is_dense = (index in dense_at or (index + 1) % step for index in range(config.layer_count))
    return [dense if each else sparse for each in is_dense]


def _windows(config: Config, full: Attention, slides: Callable[[int, int], bool]) -> Attention | list[Attention]:
    if not config.flag("use_sliding_window"):
        return full
    boundary = config.optional_size("max_window_layers")
    return windowed(config, full, lambda index: slides(index, boundary))


def _qwen2(config: Config) -> list[Layer]:
    full = attention(config, qkv_bias=True, out_bias=False)
    return stack(config, _windows(config, full, operator.ge), mlp(config))


def _qwen3(config: Config) -> list[Layer]:
    full = attention(config, qk_norm="head")
    return stack(config, _windows(config, full, operator.ge), mlp(config))


def _qwen2_moe(config: Config) -> list[Layer]:
    full = attention(config, qkv_bias=config.flag("qkv_bias"), out_bias=False)
    mixers = _windows(config, full, lambda index, boundary: index % 2 == 0 and index < boundary)
    return stack(config, mixers, sparse_layers(config, shared=True))


def _qwen3_moe(config: Config) -> list[Layer]:
    mixers = _windows(config, attention(config, qk_norm="head"), lambda *_: True)
    return stack(config, mixers, sparse_layers(config, shared=False))


_WINDOW = {"sliding_window": 4096, "max_window_layers": 28}
_DENSE = dimensions(vocab=151936, hidden=4096, mlp=22016, layers=32, heads=32, kv_heads=32, positions=32768) | _WINDOW
_SPARSE = (
    dimensions(vocab=151936, hidden=2048, mlp=5632, layers=24, heads=16, kv_heads=16, positions=32768)
    | _WINDOW
    | {"num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408}
)

QWEN2 = Family(_qwen2, _DENSE)
QWEN2_VL = Family(
    _qwen2,
    dimensions(vocab=152064, hidden=8192, mlp=29568, layers=80, heads=64, kv_heads=8, positions=32768)
    | _WINDOW
    | {"max_window_layers": 80},
)
QWEN2_MOE = Family(_qwen2_moe, _SPARSE | {"shared_expert_intermediate_size": 5632, "qkv_bias": True})
QWEN3 = Family(_qwen3, _DENSE | {"head_dim": 128})
QWEN3_VL = Family(_qwen3, _DENSE | {"head_dim": 128, "max_position_embeddings": 128000})
QWEN3_MOE = Family(
    _qwen3_moe,
    dimensions(vocab=151936, hidden=2048, mlp=6144, layers=24, heads=32, kv_heads=4, positions=32768)
    | _WINDOW
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
)
QWEN3_VL_MOE = Family(_qwen3_moe, _SPARSE | {"max_position_embeddings": 128000})
