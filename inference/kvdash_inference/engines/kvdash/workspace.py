"""What our engine holds on a device besides weights and cache, estimated before any start."""

from collections import Counter
from functools import lru_cache

from kvdash_inference.capacity.budget import Estimate
from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.layers import Experts, Layer
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.tensors import layer_tensors
from kvdash_inference.engines.kvdash.defaults import step_rows
from kvdash_inference.engines.kvdash.layout import PoolLayout
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import MIB

_CONTEXT = Estimate(300 * MIB, 600 * MIB, 900 * MIB)
_GRAPHS = Estimate(50 * MIB, 150 * MIB, 400 * MIB)
_COMMUNICATION = Estimate(200 * MIB, 600 * MIB, 1400 * MIB)
# The hidden state, a sublayer's update, and the normalised input.
_HIDDEN_COPIES = 3
# In float32: the sampler's log-probabilities, and its workspace or the ranks' gathered rows.
_SAMPLING_COPIES = 2
# A GPU rank's columns: the program's buffer, and the 16-bit product twice (once for graphs).
_PROGRAM_COPIES = 2
_BLOCK_ID_BYTES = 4


def estimate_activations(shape: ModelShape, settings: EngineSettings, device: Device) -> list[Estimate]:
    """For each stage, a workspace for one step's tokens. The last also holds the step's logits."""
    tokens = settings.max_num_batched_tokens
    element_bytes = DTYPE_BYTES["float32" if device.is_cpu else settings.dtype]
    workspace_bytes = tokens * _token_elements(shape, settings.tensor_parallel_size) * element_bytes
    logits = step_rows(settings) * shape.vocab_size
    logit_bytes = int(_logit_copies(settings, device) * logits) * DTYPE_BYTES["float32"]
    earlier_stages = settings.pipeline_parallel_size - 1
    last = _within_half(workspace_bytes + logit_bytes)
    return [_within_half(workspace_bytes)] * earlier_stages + [last]


def table_bytes(layout: PoolLayout, settings: EngineSettings, device: Device, tokens: int) -> int:
    """A GPU keeps tables for the most requests of this length. A CPU pays only as it writes."""
    if device.is_cpu:
        return 0
    return step_rows(settings) * layout.table_entries(tokens) * _BLOCK_ID_BYTES


def _logit_copies(settings: EngineSettings, device: Device) -> float:
    if device.is_cpu:
        return _SAMPLING_COPIES
    return _PROGRAM_COPIES / settings.tensor_parallel_size + _SAMPLING_COPIES


def _within_half(size_bytes: int) -> Estimate:
    return Estimate(size_bytes // 2, size_bytes, size_bytes * 3 // 2)


def estimate_overhead(settings: EngineSettings, device: Device) -> Estimate:
    """The CUDA context and libraries, captured graphs, and the ranks' communication buffers."""
    if device.is_cpu:
        return Estimate.exactly(0)
    overhead = _CONTEXT if settings.enforce_eager else _CONTEXT.plus(_GRAPHS)
    return overhead.plus(_COMMUNICATION) if settings.parallelism.ranks > 1 else overhead


@lru_cache(maxsize=512)
def _token_elements(shape: ModelShape, tp: int) -> int:
    widest = max(_sublayer_elements(each, shape.hidden_size, tp) for each in shape.distinct_layers)
    return _HIDDEN_COPIES * shape.hidden_size + widest


def _sublayer_elements(layer: Layer, hidden: int, tp: int) -> int:
    """The most that a token has alive in one sublayer: each matrix's input and output."""
    routed = layer.feed_forward.active if isinstance(layer.feed_forward, Experts) else 1
    sublayers: Counter[str] = Counter()
    for tensor in layer_tensors(layer, hidden, tp):
        if tensor.role != "plain":
            copies = routed if tensor.role == "experts" else 1
            sublayers[tensor.role] += (tensor.rows + tensor.columns) * copies
    return max(sublayers.values())
