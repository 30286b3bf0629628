"""DeepSeek V4: a short window in every layer, and in most also a compressed copy of the context."""

from dataclasses import replace

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.parts import Family, dimensions, experts, layer_types
from kvdash_inference.capacity.layers import CompressedAttention, Indexer, Layer

_RATIOS = {"sliding_attention": 0, "compressed_sparse_attention": 4, "heavily_compressed_attention": 128}
_INDEXED_RATIO = 4


def _layers(config: Config) -> list[Layer]:
    hashed = config.items("mlp_layer_types", of=str).count("hash_moe")
    hashed = hashed or config.optional_size("num_hash_layers")
    return [_layer(config, ratio, is_hashed=index < hashed) for index, ratio in enumerate(_ratios(config))]


def _mtp_head(config: Config, last: Layer) -> list[Layer]:
    return [_layer(config, 0, is_hashed=False)]


def _ratios(config: Config) -> list[int]:
    """DeepSeek's own configs list one more, for the MTP head."""
    if not (listed := config.items("compress_ratios", of=int)):
        return [_RATIOS[name] for name in layer_types(config, _RATIOS, _usual_type)]
    if len(listed) < config.layer_count or not set(listed) <= set(_RATIOS.values()):
        raise config.invalid("compress_ratios", f"0, 4 or 128 for each of {config.layer_count} layers")
    return listed[: config.layer_count]


def _usual_type(index: int) -> str:
    return "compressed_sparse_attention" if index > 1 and index % 2 else "heavily_compressed_attention"


def _layer(config: Config, ratio: int, *, is_hashed: bool) -> Layer:
    mixer = CompressedAttention(
        heads=config.size("num_attention_heads"),
        head_dim=config.size("head_dim"),
        rope_dim=config.size("qk_rope_head_dim"),
        q_rank=config.size("q_lora_rank"),
        out_groups=config.size("o_groups"),
        out_rank=config.size("o_lora_rank"),
        window_tokens=config.size("sliding_window"),
        ratio=ratio,
    )
    if ratio == _INDEXED_RATIO:
        indexer = Indexer(config.size("index_n_heads"), config.size("index_head_dim"))
        mixer = replace(mixer, indexer=indexer, top_tokens=config.size("index_topk"))
    shared_width = config.optional_size("n_shared_experts") * config.size("moe_intermediate_size")
    sparse = experts(config, shared_width=shared_width, score_bias=not is_hashed)
    # The first layers look a token's experts up in a table, and need no scores.
    table = is_hashed * config.size("vocab_size") * sparse.active
    return Layer(mixer, sparse, other_float32=table + 2 * _mixing_elements(config))


def _mixing_elements(config: Config) -> int:
    """Hyper-connections keep several residual streams, which each sublayer reads, writes and mixes."""
    streams = config.size("hc_mult")
    weights = (2 + streams) * streams
    return weights * (streams * config.hidden_size + 1) + 3


DEEPSEEK_V4 = Family(
    _layers,
    dimensions(vocab=129280, hidden=4096, mlp=2048, layers=43, heads=64, kv_heads=1, positions=1048576)
    | {
        "head_dim": 512,
        "qk_rope_head_dim": 64,
        "q_lora_rank": 1024,
        "o_groups": 8,
        "o_lora_rank": 1024,
        "sliding_window": 128,
        "index_n_heads": 64,
        "index_head_dim": 128,
        "index_topk": 512,
        "n_routed_experts": 256,
        "n_shared_experts": 1,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 2048,
        "num_hash_layers": 3,
        "hc_mult": 4,
        "num_nextn_predict_layers": 1,
        "expert_dtype": "fp4",
    },
    # The usual four streams are merged by a matrix of four rows over all of them.
    final_norm_vectors=1 + 4 * 4,
    mtp_head=_mtp_head,
)
