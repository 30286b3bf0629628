"""Llama 1 to 4, and the families that differ from Llama only in their defaults."""

from dataclasses import replace

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, experts, layer_types, mlp, stack
from kvdash_inference.capacity.layers import Layer, Mlp


def _llama(config: Config) -> list[Layer]:
    return stack(config, attention(config), mlp(config, bias=config.flag("mlp_bias")))


def _seed_oss(config: Config) -> list[Layer]:
    mixer = attention(config, out_bias=config.flag("attention_out_bias"))
    return stack(config, mixer, mlp(config, bias=config.flag("mlp_bias")))


def _llama4(config: Config) -> list[Layer]:
    full = attention(config)
    chunk = config.optional_size("attention_chunk_size")
    kinds = {
        "full_attention": full,
        "chunked_attention": replace(full, kind="chunked", window_tokens=chunk) if chunk else full,
    }
    rotates = config.items("no_rope_layers", of=int)
    interval = config.size("no_rope_layer_interval")

    def by_rotation(index: int) -> str:
        # Despite its name, no_rope_layers has 1 for a layer that rotates, and so is chunked.
        chunked = rotates[index] if index < len(rotates) else (index + 1) % interval
        return "chunked_attention" if chunked else "full_attention"

    sparse = experts(config, "intermediate_size", shared_width=config.size("intermediate_size"))
    dense = Mlp(config.size("intermediate_size_mlp"))
    step = config.size("interleave_moe_layer_step")
    sparse_at = set(config.items("moe_layers", of=int) or range(step - 1, config.layer_count, step))
    mixers = [kinds[name] for name in layer_types(config, kinds, by_rotation)]
    parts = [sparse if index in sparse_at else dense for index in range(config.layer_count)]
    return stack(config, mixers, parts)


LLAMA = Family(
    _llama, dimensions(vocab=32000, hidden=4096, mlp=11008, layers=32, heads=32, kv_heads=None, positions=2048)
)
SMOLLM3 = Family(
    _llama,
    dimensions(
        vocab=128256, hidden=2048, mlp=11008, layers=36, heads=16, kv_heads=4, positions=32768, tie_word_embeddings=True
    ),
)
INTERNLM3 = Family(
    _llama, dimensions(vocab=128512, hidden=4096, mlp=10240, layers=48, heads=32, kv_heads=2, positions=32768)
)
SEED_OSS = Family(
    _seed_oss,
    dimensions(vocab=155136, hidden=4096, mlp=27648, layers=64, heads=80, kv_heads=8, positions=524288)
    | {"head_dim": 128, "attention_bias": True},
)
LLAMA4 = Family(
    _llama4,
    dimensions(vocab=202048, hidden=5120, mlp=8192, layers=48, heads=40, kv_heads=8, positions=131072)
    | {
        "head_dim": 128,
        "intermediate_size_mlp": 16384,
        "num_local_experts": 16,
        "num_experts_per_tok": 1,
        "interleave_moe_layer_step": 1,
        "no_rope_layer_interval": 4,
        "attention_chunk_size": 8192,
    },
)
