"""Nemotron-H and Nemotron 3: each layer is only Mamba-2, attention, an MLP or experts."""

from kvdash_inference.capacity.config import MAX_LAYERS, Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, experts, mlp
from kvdash_inference.capacity.layers import Layer, Mamba2

_LETTERS = {"mamba": "M", "linear_attention": "M", "attention": "*", "full_attention": "*", "mlp": "-", "moe": "E"}


def _layers(config: Config) -> list[Layer]:
    return _read_pattern(config, ("layers_block_type", "layer_types"), "hybrid_override_pattern")


def _mtp_head(config: Config, last: Layer) -> list[Layer]:
    return _read_pattern(config, ("mtp_layers_block_type",), "mtp_hybrid_override_pattern")


def _read_pattern(config: Config, list_keys: tuple[str, ...], pattern_key: str) -> list[Layer]:
    listed = config.items(*list_keys, of=str)
    pattern = "".join(_LETTERS.get(name, "?") for name in listed)
    pattern = pattern or config.text(pattern_key)
    if not 0 < len(pattern) <= MAX_LAYERS or set(pattern) - set("M*-E"):
        key = list_keys[0] if listed else pattern_key
        expected = "Mamba (M), attention (*), an MLP (-) or experts (E)"
        raise config.invalid(key, f"1 to {MAX_LAYERS:,} layers of {expected}")
    kinds = {letter: _layer(config, letter) for letter in sorted(set(pattern))}
    return [kinds[letter] for letter in pattern]


def _layer(config: Config, letter: str) -> Layer:
    if letter in "M*":
        return Layer(_mamba(config) if letter == "M" else attention(config), None, norm_vectors=1)
    if letter == "-":
        return Layer(None, mlp(config, gated=False, bias=config.flag("mlp_bias")), norm_vectors=1)
    sparse = experts(
        config,
        shared_width=config.optional_size("moe_shared_expert_intermediate_size"),
        latent_width=config.optional_size("moe_latent_size"),
        gated=False,
        score_bias=True,
    )
    return Layer(None, sparse, norm_vectors=1)


def _mamba(config: Config) -> Mamba2:
    return Mamba2(
        heads=config.size("mamba_num_heads"),
        head_dim=config.size("mamba_head_dim"),
        groups=config.size("mamba_n_groups", "n_groups"),
        state_dim=config.size("ssm_state_size"),
        conv_kernel=config.size("mamba_d_conv", "conv_kernel"),
        conv_bias=config.flag("mamba_conv_bias", "use_conv_bias"),
        chunk_tokens=config.size("mamba_chunk_size", "chunk_size"),
    )


NEMOTRON_H = Family(
    _layers,
    dimensions(vocab=131072, hidden=4096, mlp=21504, layers=4, heads=32, kv_heads=8, positions=4096)
    | {
        "hybrid_override_pattern": "ME*-",
        "mtp_hybrid_override_pattern": "*E",
        "head_dim": 128,
        "mamba_num_heads": 128,
        "mamba_head_dim": 64,
        "n_groups": 8,
        "ssm_state_size": 128,
        "conv_kernel": 4,
        "use_conv_bias": True,
        "chunk_size": 128,
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 7688,
        "moe_shared_expert_intermediate_size": 7688,
    },
    rotary_tables=0,
    mtp_head=_mtp_head,
)
