"""What SGLang needs outside its static share. It checks none of this, and runs out if it is short."""

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Experts, Layer, TokenMixer
from kvdash_inference.engines.sglang.cells import token_bytes
from kvdash_inference.engines.sglang.config import SglangConfig
from kvdash_inference.engines.sglang.fraction import MIB_PER_DECODE_GRAPH_ROW, MIB_PER_PREFILL_GRAPH
from kvdash_inference.engines.sglang.pools import Pools
from kvdash_inference.engines.sglang.weights import draft_bytes
from kvdash_inference.hardware.units import GIB, MIB

# The attention kernels' workspace and cuBLAS's, as a start on an L4 logged them.
_WORKSPACE_BYTES = 580 * MIB
_DEEPEP_BYTES = 2 * GIB
_INDEX_BYTES = 4
_HIDDEN_COPIES = 6
# The allocator's slack. With it, that L4 starts with chunks of 4,096 tokens and not of 8,192, as it did.
_SLACK = 1.15


def table_bytes(config: SglangConfig, pools: Pools) -> int:
    """A row for each request that may run, with the index of every token of the whole context."""
    return pools.requests * config.settings.max_model_len * _INDEX_BYTES


def needed_bytes(config: SglangConfig, pools: Pools) -> int:
    graphs = config.graphs
    decode_rows = min(graphs.largest_decode, pools.requests) * graphs.captures_decode
    graph_mib = MIB_PER_DECODE_GRAPH_ROW * decode_rows + MIB_PER_PREFILL_GRAPH * graphs.prefill_count
    # Prefill graphs keep the activations of their largest size for good.
    step_tokens = min(_step_tokens(config), pools.tokens)
    tokens = step_tokens + min(graphs.prefill_tokens, step_tokens)
    width = max(_widest_elements(config, layer) for layer in config.shape.distinct_layers)
    working_bytes = _WORKSPACE_BYTES + graph_mib * MIB + tokens * width * DTYPE_BYTES[config.settings.dtype]
    working_bytes += _DEEPEP_BYTES * (config.options.all_to_all == "deepep")
    return table_bytes(config, pools) + int(working_bytes * _SLACK) + _late_draft_bytes(config, pools)


def _step_tokens(config: SglangConfig) -> int:
    """Without chunks, a whole prompt is one step."""
    settings = config.settings
    if settings.enable_chunked_prefill:
        return settings.max_num_batched_tokens
    return max(settings.max_num_batched_tokens, settings.max_model_len)


def _widest_elements(config: SglangConfig, layer: Layer) -> int:
    """Alive for one token in a layer's feed-forward part."""
    hidden, part, tp = config.shape.hidden_size, layer.feed_forward, config.parallelism.tensor
    if isinstance(part, Experts):
        return (_HIDDEN_COPIES + part.active) * hidden + 3 * (part.active * part.width + part.shared_width) // tp
    return _HIDDEN_COPIES * hidden + (3 * part.width // tp if part else 0)


def _late_draft_bytes(config: SglangConfig, pools: Pools) -> int:
    """Older releases load even the draft's weights only after they have allocated the pools."""
    if config.drafter is None or config.counts_draft_pool:
        return 0
    mixers = (layer.mixer for layer in config.drafter.layers)
    cell_bytes = sum(token_bytes(config, mixer) for mixer in mixers if isinstance(mixer, TokenMixer))
    return config.release.reserves_for_drafts * draft_bytes(config) + pools.tokens * cell_bytes
