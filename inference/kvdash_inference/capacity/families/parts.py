"""What a family is, and the parts that most families are put together from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.layers import Attention, Experts, Layer, Mixer, Mlp
from kvdash_inference.errors import InputError

EXPERT_COUNT_KEYS = ("num_local_experts", "num_experts", "n_routed_experts")

# Older configs and newer ones name the same kinds differently.
_LAYER_TYPES = {"attention": "full_attention", "mamba": "linear_attention"}


@dataclass(frozen=True)
class Family:
    layers: Callable[[Config], Sequence[Layer]]
    defaults: Mapping[str, Any]
    """What transformers takes for a key that a config leaves out."""
    final_norm_vectors: int = 1
    head_bias: bool = False
    learned_positions: bool = False
    rotary_tables: int = 1
    """0 for a family without rotary positions."""
    scaling_stretches: bool = True
    """False where `max_position_embeddings` already counts a linear scaling in."""
    mtp_head: Callable[[Config, Layer], Sequence[Layer]] | None = None
    """The layers of one head for multi-token prediction, given the model's last attention layer."""


def like_last_layer(config: Config, last: Layer) -> list[Layer]:
    return [last]


def dimensions(
    *, vocab: int, hidden: int, mlp: int, layers: int, heads: int, kv_heads: int | None, positions: int, **others: Any
) -> dict[str, Any]:
    """A family's defaults, under the config's own keys."""
    return {
        "vocab_size": vocab,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": positions,
        **others,
    }


def attention(config: Config, **traits: Any) -> Attention:
    """Full attention. `attention_bias` gives every projection a bias, unless `traits` differ."""
    heads = config.size("num_attention_heads", "n_head")
    kv_heads = config.optional_size("num_key_value_heads") or heads
    if heads % kv_heads:
        raise InputError(
            f"The config's {kv_heads} KV heads (num_key_value_heads) do not divide its {heads} attention heads.",
            field="model",
        )
    head_dim = config.optional_size("head_dim", "attention_head_dim") or config.hidden_size // heads
    if not head_dim:
        raise config.invalid("num_attention_heads", f"at most the hidden size, {config.hidden_size}")
    bias = config.flag("attention_bias")
    return Attention(heads, kv_heads, head_dim, **{"qkv_bias": bias, "out_bias": bias, **traits})


def mlp(config: Config, *, gated: bool = True, bias: bool = False) -> Mlp:
    return Mlp(config.size("intermediate_size"), gated, bias)


def experts(config: Config, width_key: str = "moe_intermediate_size", **traits: Any) -> Experts:
    count = config.size(*EXPERT_COUNT_KEYS)
    active = config.size("num_experts_per_tok", "num_experts_per_token", most=count)
    return Experts(count, active, config.size(width_key), **traits)


def each_layer(config: Config, key: str, *, of: type, count: int = 0) -> list[Any]:
    """A list with an entry for each layer, or an empty one where the config has none."""
    listed, count = config.items(key, of=of), count or config.layer_count
    if listed and len(listed) != count:
        raise config.invalid(key, f"as long as num_hidden_layers, {count}")
    return listed


def layer_types(config: Config, known: Iterable[str], otherwise: Callable[[int], str]) -> list[str]:
    """Each layer's type: from the config's list, or by the family's rule where there is none."""
    listed = [_LAYER_TYPES.get(name, name) for name in each_layer(config, "layer_types", of=str)]
    if not listed:
        return [otherwise(index) for index in range(config.layer_count)]
    if unknown := set(listed).difference(known):
        message = f"The config has layers of type {min(unknown)!r:.60}, which this family lacks."
        raise InputError(message, field="model")
    return listed


def windowed(config: Config, full: Attention, slides: Callable[[int], bool]) -> list[Attention]:
    """Each layer's attention. Those that `slides` picks see only the `sliding_window`."""
    window = config.optional_size("sliding_window")
    kinds = {
        "full_attention": full,
        "sliding_attention": replace(full, kind="sliding", window_tokens=window) if window else full,
    }
    types = layer_types(config, kinds, lambda index: "sliding_attention" if slides(index) else "full_attention")
    return [kinds[name] for name in types]


def hybrid(config: Config, full: Mixer, recurrent: Mixer, attends: Callable[[int], bool]) -> list[Mixer]:
    """Each layer's mixer, where those that `attends` picks have attention."""
    known = ("full_attention", "linear_attention", "conv")
    types = layer_types(config, known, lambda index: "full_attention" if attends(index) else "linear_attention")
    return [full if name == "full_attention" else recurrent for name in types]


def stack(
    config: Config,
    mixers: Mixer | Sequence[Mixer],
    feed_forwards: Mlp | Experts | Sequence[Mlp | Experts],
    norm_vectors: int = 2,
) -> list[Layer]:
    """The layers, from one part for all of them or one for each."""
    count = config.layer_count
    each_mixer = mixers if isinstance(mixers, Sequence) else [mixers] * count
    each_feed_forward = feed_forwards if isinstance(feed_forwards, Sequence) else [feed_forwards] * count
    # Equal layers are one object, so that what is worked out for one serves the rest.
    made: dict[tuple[int, int], Layer] = {}
    layers = []
    for mixer, feed_forward in zip(each_mixer, each_feed_forward, strict=True):
        if (key := (id(mixer), id(feed_forward))) not in made:
            made[key] = Layer(mixer, feed_forward, norm_vectors)
        layers.append(made[key])
    return layers


def dense_then_sparse(
    config: Config, dense_layers: int, sparse: Experts, dense_key: str = "intermediate_size"
) -> list[Mlp | Experts]:
    """So many dense layers come first, unless the config lists each layer's kind."""
    dense = Mlp(config.size(dense_key))
    if listed := each_layer(config, "mlp_layer_types", of=str):
        return [dense if name == "dense" else sparse for name in listed]
    # DeepSeek's configs have a number under this key.
    is_listed = isinstance(config.values.get("moe_layer_freq"), list)
    if is_listed and (is_sparse := each_layer(config, "moe_layer_freq", of=int)):
        return [sparse if each else dense for each in is_sparse]
    return [dense if index < dense_layers else sparse for index in range(config.layer_count)]
