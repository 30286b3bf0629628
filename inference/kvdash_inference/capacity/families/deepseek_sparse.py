"""DeepSeek V3.2 and GLM-5: V3's layers, with an indexer that picks the tokens to attend to (DSA)."""

from dataclasses import replace

from kvdash_inference.capacity.config import Config
from kvdash_inference.capacity.families.deepseek import DEEPSEEK_V3, latent_attention, routed_layers
from kvdash_inference.capacity.families.parts import Family, each_layer, stack
from kvdash_inference.capacity.layers import Indexer, LatentAttention, Layer


def _layers(config: Config) -> list[Layer]:
    indexed = _indexed(config)
    reusing = replace(indexed, indexer=None)
    mixers = [reusing if reuses else indexed for reuses in _reuses_selection(config)]
    return stack(config, mixers, routed_layers(config, score_bias=True))


def _mtp_head(config: Config, last: Layer) -> list[Layer]:
    return [replace(last, mixer=_indexed(config))]


def _indexed(config: Config) -> LatentAttention:
    indexer = Indexer(config.size("index_n_heads"), config.size("index_head_dim"))
    return replace(latent_attention(config), indexer=indexer, top_tokens=config.size("index_topk"))


def _reuses_selection(config: Config) -> list[bool]:
    """From GLM-5.2 on, most layers attend to the tokens that an earlier layer has picked."""
    if listed := each_layer(config, "indexer_types", of=str):
        return [name == "shared" for name in listed]
    indices = range(config.layer_count)
    if pattern := config.text("index_topk_pattern"):
        return [pattern[index : index + 1] == "S" for index in indices]
    period, offset = config.size("index_topk_freq"), config.optional_size("index_skip_topk_offset")
    return [max(index - offset + 1, 0) % period != 0 for index in indices]


_INDEXER = {"index_head_dim": 128, "index_topk": 2048, "index_topk_freq": 1, "index_skip_topk_offset": 2}

DEEPSEEK_V32 = Family(
    _layers,
    {**DEEPSEEK_V3.defaults, **_INDEXER, "index_n_heads": 64, "max_position_embeddings": 163840},
    mtp_head=_mtp_head,
)
GLM5 = Family(
    _layers,
    {
        **DEEPSEEK_V32.defaults,
        "vocab_size": 154880,
        "hidden_size": 6144,
        "intermediate_size": 12288,
        "num_hidden_layers": 78,
        "num_attention_heads": 64,
        "max_position_embeddings": 202752,
        "q_lora_rank": 2048,
        "qk_nope_head_dim": 192,
        "v_head_dim": 256,
        "index_n_heads": 32,
    },
    mtp_head=_mtp_head,
)
