"""Granite with experts, and the Mamba-2 hybrids Granite 4 H and Bamba. Dense Granite is a Llama."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, experts, hybrid, mlp, stack
from kvdash_inference.capacity.layers import Layer, Mamba2, Mlp


def _granite_moe(config: Config) -> list[Layer]:
    return stack(config, attention(config), experts(config, "intermediate_size"))


def _mamba(config: Config) -> Mamba2:
    heads = config.size("mamba_n_heads")
    head_dim = config.optional_size("mamba_d_head") or config.size("mamba_expand") * config.hidden_size // heads
    return Mamba2(
        heads=heads,
        head_dim=head_dim,
        groups=config.size("mamba_n_groups"),
        state_dim=config.size("mamba_d_state"),
        conv_kernel=config.size("mamba_d_conv"),
        conv_bias=config.flag("mamba_conv_bias"),
        chunk_tokens=config.size("mamba_chunk_size"),
    )


def _bamba(config: Config) -> list[Layer]:
    attends = set(config.items("attn_layer_indices", of=int))
    mixers = hybrid(config, attention(config), _mamba(config), attends.__contains__)
    return stack(config, mixers, mlp(config))


def _granite_hybrid(config: Config) -> list[Layer]:
    mixers = hybrid(config, attention(config), _mamba(config), lambda _: False)
    if not config.optional_size("num_local_experts"):
        return stack(config, mixers, Mlp(config.size("shared_intermediate_size")))
    shared_width = config.optional_size("shared_intermediate_size")
    return stack(config, mixers, experts(config, "intermediate_size", shared_width=shared_width))


_SPARSE = dimensions(vocab=32000, hidden=4096, mlp=11008, layers=32, heads=32, kv_heads=None, positions=2048) | {
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
_MAMBA = {
    "mamba_n_heads": 128,
    "mamba_n_groups": 1,
    "mamba_d_state": 256,
    "mamba_d_conv": 4,
    "mamba_expand": 2,
    "mamba_conv_bias": True,
    "mamba_chunk_size": 256,
}

GRANITE_MOE = Family(_granite_moe, _SPARSE)
GRANITE_HYBRID = Family(_granite_hybrid, _SPARSE | _MAMBA | {"shared_intermediate_size": 1024})
BAMBA = Family(
    _bamba,
    dimensions(vocab=128000, hidden=4096, mlp=14336, layers=32, heads=32, kv_heads=8, positions=262144)
    | _MAMBA
    | {"partial_rotary_factor": 0.5},
)
