"""MiniMax M2, and M3, most of whose layers attend only to the blocks that an indexer picks."""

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
    like_last_layer,
    stack,
)
from kvdash_inference.capacity.layers import Attention, Indexer, Layer


def _m2(config: Config) -> list[Layer]:
    sparse = experts(config, "intermediate_size", score_bias=True, float32_router=True)
    return stack(config, attention(config, qk_norm="width"), sparse)


def _m3(config: Config) -> list[Layer]:
    full, given = attention(config, qk_norm="head"), config.section("sparse_attention_config")
    kinds = {"full_attention": full, "indexed_attention": _indexed(config, given, full)}
    is_indexed = each_layer(given, "sparse_attention_freq", of=int, count=config.layer_count)
    indexed_at = {index for index, each in enumerate(is_indexed) if each}
    names = layer_types(config, kinds, lambda n: "indexed_attention" if n in indexed_at else "full_attention")
    shared_width = config.optional_size("shared_intermediate_size")
    sparse = experts(config, "intermediate_size", shared_width=shared_width, score_bias=True, float32_router=True)
    feed_forwards = dense_then_sparse(config, 0, sparse, dense_key="dense_intermediate_size")
    return stack(config, [kinds[name] for name in names], feed_forwards)


def _indexed(config: Config, given: Config, full: Attention) -> Attention:
    """MiniMax's own configs nest what transformers has at the top."""
    heads = given.optional_size("sparse_num_index_heads") or config.size("index_n_heads")
    head_dim = given.optional_size("sparse_index_dim") or config.size("index_head_dim")
    blocks = given.optional_size("sparse_topk_blocks") or config.size("index_topk_blocks")
    block_tokens = given.optional_size("sparse_block_size") or config.size("index_block_size")
    return replace(full, indexer=Indexer(heads, head_dim), top_tokens=blocks * block_tokens)


MINIMAX_M2 = Family(
    _m2,
    dimensions(vocab=200064, hidden=3072, mlp=1536, layers=62, heads=48, kv_heads=8, positions=196608)
    | {"head_dim": 128, "num_local_experts": 256, "num_experts_per_tok": 8},
)
MINIMAX_M3 = Family(
    _m3,
    dimensions(vocab=200064, hidden=6144, mlp=3072, layers=60, heads=64, kv_heads=4, positions=524288)
    | {
        "head_dim": 128,
        "rotary_dim": 64,
        "num_local_experts": 128,
        "num_experts_per_tok": 4,
        "dense_intermediate_size": 12288,
        "shared_intermediate_size": 3072,
        "index_n_heads": 4,
        "index_head_dim": 128,
        "index_block_size": 128,
        "index_topk_blocks": 16,
    },
    mtp_head=like_last_layer,
)
