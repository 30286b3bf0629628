"""The peak that torch reaches in vLLM's profiling run.

The run pushes one full step through the model and then samples for every sequence. Some tensors live through all of
it; above them the peak is set by whichever phase is largest.
"""

from dataclasses import dataclass

from kvdash_inference.capacity.dtypes import DTYPE_BYTES
from kvdash_inference.capacity.layers import Attention, Experts, LatentAttention, Layer, Mlp
from kvdash_inference.foreign.vllm.calibration import Calibration
from kvdash_inference.foreign.vllm.launch import BLACKWELL, HOPPER, Launch
from kvdash_inference.foreign.vllm.weights import stores_mxfp4
from kvdash_inference.hardware.units import MIB

_FLOAT32 = DTYPE_BYTES["float32"]
_CUBLAS_WORKSPACE_BYTES = 32 * MIB
# The top-k kernel keeps one row of scratch for each multiprocessor; an H100 has this many.
_MULTIPROCESSORS = 132
# Sorted values, their int64 order, sums and masks. From the 5.64 GiB that the llm-d study logged for Qwen3-14B on 0.16.
_SORTING_BYTES_PER_LOGIT = 24
_LATENT_WORKSPACE_TOKENS = 64 * 1024


@dataclass(frozen=True)
class Activations:
    first_start_bytes: int
    restart_bytes: int
    """Lower where compiling sets the peak, since a restart finds the compiled model on disk."""


def stage_activations(launch: Launch, stage: int, calibration: Calibration) -> Activations:
    shape, settings = launch.shape, launch.settings
    hidden_bytes = settings.max_num_batched_tokens * shape.hidden_size * DTYPE_BYTES[settings.dtype]
    held_bytes = _CUBLAS_WORKSPACE_BYTES + _expert_workspace_bytes(launch)
    peak_bytes = forward_bytes(launch, settings.max_num_batched_tokens, calibration) + _latent_workspace_bytes(launch)
    compile_bytes = 0
    if stage == settings.pipeline_parallel_size - 1:
        peak_bytes = max(peak_bytes, hidden_bytes + sampler_bytes(launch, profiled=True))
    if stage > 0:
        held_bytes += 2 * hidden_bytes  # the hidden state and the residual, as received
    elif shape.tower:
        images_bytes, encoder_bytes = _encoder_bytes(launch, calibration)
        held_bytes += images_bytes
        peak_bytes = max(peak_bytes, encoder_bytes)
    elif launch.release.benchmarks_kernels and not settings.enforce_eager:
        # Inductor times the first kernel on random inputs, and one of its inputs is the embedding table.
        table_elements = shape.vocab_size * shape.hidden_size // settings.tensor_parallel_size
        compile_bytes = _CUBLAS_WORKSPACE_BYTES + table_elements * DTYPE_BYTES[settings.dtype] + hidden_bytes
    return Activations(max(held_bytes + peak_bytes, compile_bytes), held_bytes + peak_bytes)


def sampler_bytes(launch: Launch, *, profiled: bool) -> int:
    """What sampling takes when it is profiled, or else in the warm-up, which turns every option on."""
    shape, settings = launch.shape, launch.settings
    sequences, element_bytes = settings.max_num_seqs, DTYPE_BYTES[settings.dtype]
    if profiled and launch.second_runner and not launch.release.profiles_sampling_options:
        return 2 * sequences * shape.vocab_size * element_bytes
    # The model's logits, and three float32 tensors: a copy, the probabilities and the noise.
    logit_bytes = element_bytes + 3 * _FLOAT32 + launch.release.sorts_logits * _SORTING_BYTES_PER_LOGIT
    scratch_bytes = min(sequences, _MULTIPROCESSORS) * shape.vocab_size * _FLOAT32
    return sequences * (shape.vocab_size * logit_bytes + 2 * shape.hidden_size * element_bytes) + scratch_bytes


def forward_bytes(launch: Launch, tokens: int, calibration: Calibration) -> int:
    shape, settings = launch.shape, launch.settings
    widest = max(_layer_width(layer, shape.hidden_size) for layer in shape.distinct_layers)
    elements = widest / settings.tensor_parallel_size + calibration.hidden_copies * shape.hidden_size
    return int(tokens * elements * DTYPE_BYTES[settings.dtype])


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
            # A recurrent layer projects to a gate and an input of about twice the hidden size, and gives one back.
            mixer_width = 6 * hidden_size
    if (part := layer.feed_forward) is None:
        return mixer_width
    width = part.width if isinstance(part, Mlp) else part.shared_width
    return max(mixer_width, (2 + part.gated) * width)


def _expert_workspace_bytes(launch: Launch) -> int:
    """The fused experts keep two buffers, each with a row for every token and chosen expert."""
    shape, settings = launch.shape, launch.settings
    if stores_mxfp4(shape) and launch.generation in (HOPPER, BLACKWELL):
        return 0  # these cards' MXFP4 kernels allocate as they go
    elements = 0
    for layer in shape.distinct_layers:
        if isinstance(experts := layer.feed_forward, Experts):
            width = experts.width // settings.tensor_parallel_size
            row = max(width, shape.hidden_size) + max((1 + experts.gated) * width, shape.hidden_size)
            elements = max(elements, experts.active * row)
    return settings.max_num_batched_tokens * elements * DTYPE_BYTES[settings.dtype]


def _latent_workspace_bytes(launch: Launch) -> int:
    """MLA expands a stretch of cached context into whole keys and values, and the run allocates the longest."""
    settings = launch.settings
    for mixer in launch.shape.mixers:
        if isinstance(mixer, LatentAttention):
            wanted_tokens = max(8 * settings.max_model_len, 4 * settings.max_num_seqs * settings.block_size)
            width = mixer.heads // settings.tensor_parallel_size * (mixer.nope_dim + mixer.value_dim)
            return min(wanted_tokens, _LATENT_WORKSPACE_TOKENS) * width * DTYPE_BYTES[settings.dtype]
    return 0


def _encoder_bytes(launch: Launch, calibration: Calibration) -> tuple[int, int]:
    """What a step's worth of the largest images holds throughout (pixels and embeddings), and the tower's own peak."""
    shape, settings, tower = launch.shape, launch.settings, launch.shape.tower
    assert tower is not None
    element_bytes = DTYPE_BYTES[settings.dtype]
    images = max(1, settings.max_num_batched_tokens // tower.image_tokens)
    held = tower.patches * tower.patch_elements + tower.image_tokens * shape.hidden_size
    width = 2 * tower.mlp_width / settings.tensor_parallel_size + calibration.hidden_copies * tower.hidden_size
    return images * held * element_bytes, int(images * tower.patches * width * element_bytes)
