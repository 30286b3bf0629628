"""Jamba: Mamba-1 layers with attention and experts at fixed periods."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, experts, hybrid, mlp, stack
from kvdash_inference.capacity.layers import Layer, Mamba1
from kvdash_inference.capacity.rounding import ceil_div


def _layers(config: Config) -> list[Layer]:
    def picks(part: str, index: int) -> bool:
        period = config.size(f"{part}_layer_period")
        return index % period == config.optional_size(f"{part}_layer_offset")

    mamba = Mamba1(
        width=config.size("mamba_expand") * config.hidden_size,
        state_dim=config.size("mamba_d_state"),
        step_rank=config.optional_size("mamba_dt_rank") or ceil_div(config.hidden_size, 16),
        conv_kernel=config.size("mamba_d_conv"),
        conv_bias=config.flag("mamba_conv_bias"),
    )
    dense = mlp(config)
    sparse = experts(config, "intermediate_size") if config.size("num_experts") > 1 else dense
    mixers = hybrid(config, attention(config), mamba, lambda index: picks("attn", index))
    parts = [sparse if picks("expert", index) else dense for index in range(config.layer_count)]
    return stack(config, mixers, parts)


JAMBA = Family(
    _layers,
    dimensions(vocab=65536, hidden=4096, mlp=14336, layers=32, heads=32, kv_heads=8, positions=262144)
    | {
        "num_experts": 16,
        "num_experts_per_tok": 2,
        "expert_layer_period": 2,
        "expert_layer_offset": 1,
        "attn_layer_period": 8,
        "attn_layer_offset": 4,
        "mamba_d_state": 16,
        "mamba_d_conv": 4,
        "mamba_expand": 2,
        "mamba_conv_bias": True,
    },
    rotary_tables=0,
)
