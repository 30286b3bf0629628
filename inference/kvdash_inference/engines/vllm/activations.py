"""The peak that torch reaches in vLLM's profiling run.

The run pushes one full step through the model and then samples for every sequence. Some tensors
live through all of it; above them the peak is set by whichever phase is largest.
"""

from dataclasses import dataclass

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Attention, Experts, LatentAttention, Layer, Mlp
from kvdash_inference.engines.vllm.calibration import Calibration
from kvdash_inference.engines.vllm.config import BLACKWELL, HOPPER
from kvdash_inference.engines.vllm.profiling import ProfilingRun
from kvdash_inference.engines.vllm.weights import stores_mxfp4
from kvdash_inference.hardware.units import MIB

_FLOAT32 = DTYPE_BYTES["float32"]
_CUBLAS_WORKSPACE_BYTES = 32 * MIB
# The top-k kernel keeps one row of scratch for each multiprocessor; an H100 has this many.
_MULTIPROCESSORS = 132
# Sorted values, their int64 order, sums and masks.
# From the 5.64 GiB that the llm-d study logged for Qwen3-14B on 0.16.
_SORTING_BYTES_PER_LOGIT = 24


@dataclass(frozen=True)
class Activations:
    first_start_bytes: int
    restart_bytes: int
    """Lower where compiling sets the peak, since a restart finds the compiled model on disk."""


def stage_activations(run: ProfilingRun, calibration: Calibration) -> list[Activations]:
    hidden_bytes = run.step_tokens * run.shape.hidden_size * run.element_bytes
    held_bytes = _CUBLAS_WORKSPACE_BYTES + _expert_workspace_bytes(run)
    layers_bytes = forward_bytes(run, run.step_tokens, calibration) + _latent_workspace_bytes(run)
    peaks = [layers_bytes] * run.parallelism.pipeline
    peaks[-1] = max(peaks[-1], hidden_bytes + sampler_bytes(run, profiled=True))
    # A later stage also holds the hidden state and the residual, as it received them.
    later = (held_bytes + 2 * hidden_bytes + peak_bytes for peak_bytes in peaks[1:])
    images_bytes, encoder_bytes = _encoder_bytes(run, calibration)
    first_bytes = held_bytes + images_bytes + max(peaks[0], encoder_bytes)
    first = Activations(max(first_bytes, _compile_bytes(run, hidden_bytes)), first_bytes)
    return [first, *(Activations(size_bytes, size_bytes) for size_bytes in later)]


def _compile_bytes(run: ProfilingRun, hidden_bytes: int) -> int:
    """Inductor times the first kernel on random inputs, one of which is the embedding table."""
    if run.shape.tower or run.eager or not run.release.benchmarks_kernels:
        return 0
    table_elements = run.shape.vocab_size * run.shape.hidden_size // run.parallelism.tensor
    table_bytes = table_elements * run.element_bytes
    return _CUBLAS_WORKSPACE_BYTES + table_bytes + hidden_bytes


def sampler_bytes(run: ProfilingRun, *, profiled: bool) -> int:
    """What sampling takes when profiled, or else in the warm-up, which turns every option on."""
    shape = run.shape
    sequences, element_bytes = run.sequences, run.element_bytes
    if profiled and run.second_runner and not run.release.profiles_sampling_options:
        return 2 * sequences * shape.vocab_size * element_bytes
    # The model's logits, and three float32 tensors: a copy, the probabilities and the noise.
    logit_bytes = element_bytes + 3 * _FLOAT32 + run.release.sorts_logits * _SORTING_BYTES_PER_LOGIT
    scratch_bytes = min(sequences, _MULTIPROCESSORS) * shape.vocab_size * _FLOAT32
    sequence_bytes = shape.vocab_size * logit_bytes + 2 * shape.hidden_size * element_bytes
    return sequences * sequence_bytes + scratch_bytes


def forward_bytes(run: ProfilingRun, tokens: int, calibration: Calibration) -> int:
    shape = run.shape
    widest = max(_layer_width(layer, shape.hidden_size) for layer in shape.distinct_layers)
    elements = widest / run.parallelism.tensor + calibration.hidden_copies * shape.hidden_size
    return int(tokens * elements * run.element_bytes)


def _layer_width(layer: Layer, hidden_size: int) -> int:
    """The most elements that a token has alive inside the layer, over all ranks."""
    match mixer := layer.mixer:
        case Attention():
            mixer_width = ((2 + mixer.gated) * mixer.heads + 2 * mixer.kv_heads) * mixer.head_dim
        case LatentAttention():
            mixer_width = mixer.heads * (mixer.nope_dim + mixer.rope_dim + mixer.value_dim)
        case None:
            mixer_width = 0
        case _:
            # A recurrent layer projects to a gate and an input of about twice the hidden size,
            # and gives one back.
            mixer_width = 6 * hidden_size
    if (part := layer.feed_forward) is None:
        return mixer_width
    width = part.width if isinstance(part, Mlp) else part.shared_width
    return max(mixer_width, (2 + part.gated) * width)


def _expert_workspace_bytes(run: ProfilingRun) -> int:
    """The fused experts keep two buffers, each with a row for every token and chosen expert."""
    shape = run.shape
    if stores_mxfp4(shape) and run.generation in (HOPPER, BLACKWELL):
        return 0  # these cards' MXFP4 kernels allocate as they go
    elements = 0
    for layer in shape.distinct_layers:
        if isinstance(experts := layer.feed_forward, Experts):
            width = experts.width // run.parallelism.tensor
            row = max(width, shape.hidden_size) + max((1 + experts.gated) * width, shape.hidden_size)
            elements = max(elements, experts.active * row)
    return run.step_tokens * elements * run.element_bytes


def _latent_workspace_bytes(run: ProfilingRun) -> int:
    """MLA expands cached context into whole keys and values. The run allocates the most of it."""
    for mixer in run.shape.mixers:
        if isinstance(mixer, LatentAttention):
            width = mixer.heads // run.parallelism.tensor * (mixer.nope_dim + mixer.value_dim)
            return run.expanded_tokens * width * run.element_bytes
    return 0


def _encoder_bytes(run: ProfilingRun, calibration: Calibration) -> tuple[int, int]:
    """What a step of the largest images holds (pixels and embeddings), and the tower's peak."""
    shape, tower = run.shape, run.shape.tower
    if tower is None:
        return 0, 0
    element_bytes = run.element_bytes
    images = max(1, run.step_tokens // tower.image_tokens)
    held = tower.patches * tower.patch_elements + tower.image_tokens * shape.hidden_size
    mlp_width = 2 * tower.mlp_width / run.parallelism.tensor
    width = mlp_width + calibration.hidden_copies * tower.hidden_size
    return images * held * element_bytes, int(images * tower.patches * width * element_bytes)
