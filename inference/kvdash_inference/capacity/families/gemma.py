"""Gemma 1 to 4. From Gemma 2 on, each sublayer has a norm after it too."""

from dataclasses import replace

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, mlp, stack, windowed
from kvdash_inference.capacity.layers import Attention, Experts, Layer, Mlp


def _gemma(config: Config) -> list[Layer]:
    return stack(config, attention(config), mlp(config))


def _gemma2(config: Config) -> list[Layer]:
    mixers = windowed(config, attention(config), lambda index: index % 2 == 0)
    return stack(config, mixers, mlp(config), norm_vectors=4)


def _gemma3(config: Config) -> list[Layer]:
    period = config.size("sliding_window_pattern", "_sliding_window_pattern")
    full = attention(config, qk_norm="head")
    mixers = windowed(config, full, lambda index: (index + 1) % period != 0)
    return stack(config, mixers, mlp(config), norm_vectors=4)


def _gemma4(config: Config) -> list[Layer]:
    count, local = config.layer_count, attention(config, qk_norm="head")
    mixers = windowed(config, local, lambda index: (index + 1) % 6 != 0 and index < count - 1)
    whole = _gemma4_global(config, local)
    first_borrowing = count - config.optional_size("num_kv_shared_layers")
    if first_borrowing < 1:
        raise config.invalid("num_kv_shared_layers", f"less than num_hidden_layers, {count}")
    side_width, layers = config.optional_size("hidden_size_per_layer_input"), []
    for index, mixer in enumerate(mixers):
        borrows = index >= first_borrowing
        is_doubled = borrows and config.flag("use_double_wide_mlp")
        part = _gemma4_feed_forward(config, is_doubled=is_doubled)
        own = replace(mixer if mixer.window_tokens else whole, borrows_cache=borrows)
        # Experts bring three more norms, and a scale for the router's input.
        layers.append(Layer(own, part, 8 if isinstance(part, Experts) else 4, side_width))
    return layers


def _gemma4_global(config: Config, local: Attention) -> Attention:
    """Full layers have wider heads, and may have fewer. Newer configs list them by layer."""
    by_layer, is_shared = config.section("per_layer_config"), config.flag("attention_k_eq_v")
    named = {
        "head_dim": config.size("global_head_dim"),
        "num_key_value_heads": (is_shared and config.optional_size("num_global_key_value_heads")) or local.kv_heads,
    }
    own = by_layer.section(next(iter(by_layer.values), "")).over(named)
    head_dim, kv_heads = own.size("head_dim"), own.size("num_key_value_heads")
    return replace(local, head_dim=head_dim, kv_heads=kv_heads, keys_are_values=is_shared)


def _gemma4_feed_forward(config: Config, *, is_doubled: bool) -> Mlp | Experts:
    width = config.size("intermediate_size") * (1 + is_doubled)
    if not config.flag("enable_moe_block"):
        return Mlp(width)
    count = config.size("num_experts")
    expert_width = config.size("moe_intermediate_size", "expert_intermediate_size")
    active = config.size("top_k_experts", most=count)
    return Experts(count, active, expert_width, shared_width=width, score_bias=True)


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
GEMMA4 = Family(
    _gemma4,
    dimensions(vocab=262144, hidden=2304, mlp=9216, layers=30, heads=8, kv_heads=4, positions=131072)
    | _ALL
    | {
        "sliding_window": 512,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 256,
        "vocab_size_per_layer_input": 262144,
    },
    rotary_tables=2,
)
