"""MiMo-V2: mostly sliding layers, which have more KV heads than the full ones. Values are narrow."""

from dataclasses import replace

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import (
    Family,
    attention,
    dense_then_sparse,
    dimensions,
    each_layer,
    experts,
    layer_types,
    mlp,
    stack,
)
from kvdash_inference.capacity.layers import Attention, Layer


def _layers(config: Config) -> list[Layer]:
    kinds = {"full_attention": _full(config), "sliding_attention": _sliding(config)}
    pattern = each_layer(config, "hybrid_layer_pattern", of=int)

    def by_pattern(index: int) -> str:
        slides = pattern[index] if pattern else index and (index + 1) % 6
        return "sliding_attention" if slides else "full_attention"

    mixers = [kinds[name] for name in layer_types(config, kinds, by_pattern)]
    sparse = experts(config, score_bias=True, float32_router=True)
    return stack(config, mixers, dense_then_sparse(config, 1, sparse))


def _mtp_head(config: Config, last: Layer) -> list[Layer]:
    return [Layer(_sliding(config), mlp(config))]


def _full(config: Config) -> Attention:
    return attention(config, value_dim=config.size("v_head_dim"), out_bias=False)


def _sliding(config: Config) -> Attention:
    full = _full(config)
    return replace(
        full,
        kind="sliding",
        window_tokens=config.size("sliding_window_size", "sliding_window"),
        heads=config.optional_size("swa_num_attention_heads") or full.heads,
        kv_heads=config.optional_size("swa_num_key_value_heads") or 2 * full.kv_heads,
        head_dim=config.optional_size("swa_head_dim") or full.head_dim,
        value_dim=config.optional_size("swa_v_head_dim") or full.value_dim,
        sinks=config.flag("add_swa_attention_sink_bias"),
    )


MIMO_V2 = Family(
    _layers,
    dimensions(vocab=152576, hidden=4096, mlp=16384, layers=48, heads=64, kv_heads=4, positions=131072)
    | {
        "head_dim": 192,
        "v_head_dim": 128,
        "partial_rotary_factor": 0.334,
        "sliding_window": 129,
        "add_swa_attention_sink_bias": True,
        "n_routed_experts": 256,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 2048,
        "num_nextn_predict_layers": 1,
    },
    mtp_head=_mtp_head,
)
