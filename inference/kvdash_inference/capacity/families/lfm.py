"""LFM2: short convolutions, with attention in a few layers."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import (
    Family,
    attention,
    dense_then_sparse,
    dimensions,
    experts,
    hybrid,
    stack,
)
from kvdash_inference.capacity.layers import Layer, Mixer, Mlp, ShortConv
from kvdash_inference.capacity.rounding import round_up


def _mixers(config: Config) -> list[Mixer]:
    conv = ShortConv(config.hidden_size, config.size("conv_L_cache"), config.flag("conv_bias"))
    attends = set(config.items("full_attn_idxs", of=int) or range(config.layer_count))
    return hybrid(config, attention(config, qk_norm="head"), conv, attends.__contains__)


def _lfm2(config: Config) -> list[Layer]:
    width = config.size("block_ff_dim", "intermediate_size")
    if config.flag("block_auto_adjust_ff_dim"):
        scaled = int(config.number("block_ffn_dim_multiplier", default=1) * (2 * width // 3))
        width = round_up(scaled, config.size("block_multiple_of"))
    return stack(config, _mixers(config), Mlp(width))


def _lfm2_moe(config: Config) -> list[Layer]:
    sparse = experts(config, score_bias=config.flag("use_expert_bias"))
    parts = dense_then_sparse(config, config.optional_size("num_dense_layers"), sparse)
    return stack(config, _mixers(config), parts)


_ALL = {"conv_L_cache": 3, "tie_word_embeddings": True}

LFM2 = Family(
    _lfm2,
    dimensions(vocab=65536, hidden=2560, mlp=12288, layers=32, heads=32, kv_heads=8, positions=128000)
    | _ALL
    | {"block_auto_adjust_ff_dim": True, "block_multiple_of": 256},
)
LFM2_MOE = Family(
    _lfm2_moe,
    dimensions(vocab=65536, hidden=2048, mlp=7168, layers=32, heads=32, kv_heads=8, positions=128000)
    | _ALL
    | {
        "num_dense_layers": 2,
        "num_experts": 32,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 1792,
        "use_expert_bias": True,
    },
)
