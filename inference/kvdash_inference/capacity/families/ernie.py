"""ERNIE 4.5, dense and with experts."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, mlp, stack
from kvdash_inference.capacity.layers import Experts, Layer


def _dense(config: Config) -> list[Layer]:
    return stack(config, attention(config), mlp(config))


def _sparse(config: Config) -> list[Layer]:
    count, width = config.size("moe_num_experts"), config.size("moe_intermediate_size")
    shared_width = config.optional_size("moe_num_shared_experts") * width
    active, dense = config.size("moe_k", most=count), mlp(config)
    sparse = Experts(count, active, width, shared_width, score_bias=True)
    first, step = config.optional_size("moe_layer_start_index"), config.size("moe_layer_interval")
    last = config.layer_count
    if config.values.get("moe_layer_end_index", -1) != -1:
        last = config.size("moe_layer_end_index")
    is_sparse = (first <= n <= last and (n + 1) % step == 0 for n in range(config.layer_count))
    parts = [sparse if each else dense for each in is_sparse]
    return stack(config, attention(config), parts)


def _mtp_head(config: Config, last: Layer) -> list[Layer]:
    return [Layer(last.mixer, mlp(config))]


ERNIE = Family(
    _dense,
    dimensions(vocab=103424, hidden=1024, mlp=3072, layers=18, heads=16, kv_heads=2, positions=131072)
    | {"head_dim": 128, "tie_word_embeddings": True},
)
ERNIE_MOE = Family(
    _sparse,
    dimensions(vocab=103424, hidden=2560, mlp=12288, layers=28, heads=20, kv_heads=4, positions=131072)
    | {
        "tie_word_embeddings": True,
        "moe_intermediate_size": 1536,
        "moe_k": 6,
        "moe_num_experts": 64,
        "moe_num_shared_experts": 2,
        "moe_layer_start_index": 1,
        "moe_layer_interval": 1,
    },
    mtp_head=_mtp_head,
)
