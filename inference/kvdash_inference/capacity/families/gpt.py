"""GPT-2 and its descendants, which have biases throughout, and gpt-oss."""

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, attention, dimensions, experts, mlp, stack, windowed
from kvdash_inference.capacity.layers import Layer, Mlp


def _gpt2(config: Config) -> list[Layer]:
    width = config.optional_size("n_inner") or 4 * config.hidden_size
    mixer = attention(config, qkv_bias=True, out_bias=True)
    return stack(config, mixer, Mlp(width, gated=False, bias=True), norm_vectors=4)


def _opt(config: Config) -> list[Layer]:
    if config.optional_size("word_embed_proj_dim") not in (0, config.hidden_size):
        expected = f"the hidden size, {config.hidden_size}, for kvdash to size it"
        raise config.invalid("word_embed_proj_dim", expected)
    mixer = attention(config, qkv_bias=True, out_bias=True)
    return stack(config, mixer, Mlp(config.size("ffn_dim"), gated=False, bias=True), norm_vectors=4)


def _gpt_neox(config: Config) -> list[Layer]:
    return stack(config, attention(config), mlp(config, gated=False, bias=True), norm_vectors=4)


def _starcoder2(config: Config) -> list[Layer]:
    bias = config.flag("use_bias")
    mixers = windowed(config, attention(config, qkv_bias=bias, out_bias=bias), lambda _: True)
    return stack(config, mixers, mlp(config, gated=False, bias=bias), norm_vectors=4)


def _gpt_oss(config: Config) -> list[Layer]:
    mixers = windowed(config, attention(config, sinks=True), lambda index: index % 2 == 0)
    return stack(config, mixers, experts(config, "intermediate_size", bias=True))


GPT2 = Family(
    _gpt2,
    {"vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "tie_word_embeddings": True},
    final_norm_vectors=2,
    learned_positions=True,
    rotary_tables=0,
)
OPT = Family(
    _opt,
    dimensions(vocab=50272, hidden=768, mlp=3072, layers=12, heads=12, kv_heads=None, positions=2048)
    | {"ffn_dim": 3072, "tie_word_embeddings": True},
    final_norm_vectors=4,  # with the two rows by which its table of positions is offset
    learned_positions=True,
    rotary_tables=0,
)
GPT_NEOX = Family(
    _gpt_neox,
    dimensions(vocab=50432, hidden=6144, mlp=24576, layers=44, heads=64, kv_heads=None, positions=2048)
    | {"attention_bias": True, "rotary_pct": 0.25},
    final_norm_vectors=2,
)
STARCODER2 = Family(
    _starcoder2,
    dimensions(vocab=49152, hidden=3072, mlp=12288, layers=30, heads=24, kv_heads=2, positions=4096)
    | {"use_bias": True, "tie_word_embeddings": True},
    final_norm_vectors=2,
)
GPT_OSS = Family(
    _gpt_oss,
    dimensions(vocab=201088, hidden=2880, mlp=2880, layers=36, heads=64, kv_heads=8, positions=131072)
    | {
        "head_dim": 64,
        "sliding_window": 128,
        "attention_bias": True,
        "num_local_experts": 128,
        "num_experts_per_tok": 4,
    },
)
