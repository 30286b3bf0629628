"""The peak that torch reaches in vLLM's profiling run.

The run pushes one full step through the model and then samples for every sequence. Some tensors
live through all of it; above them the peak is set by whichever phase is largest.
"""

from dataclasses import dataclass

from kvdash_inference.capacity.drafting import EAGLE3_STATES
from kvdash_inference.capacity.layers import Attention, CompressedAttention, Experts, LatentAttention, Layer, Mlp
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.engines.vllm.backends import BLACKWELL, HOPPER
from kvdash_inference.engines.vllm.cache_formats import index_bytes
from kvdash_inference.engines.vllm.calibration import Calibration
from kvdash_inference.engines.vllm.profiling import ProfilingRun
from kvdash_inference.engines.vllm.sampler import profiled_sampler_bytes, warm_sampler_bytes
from kvdash_inference.engines.vllm.weights import stores_mxfp4
from kvdash_inference.hardware.units import MIB

_INDEX_SCORE_BYTES = 512 * MIB
_CUBLAS_WORKSPACE_BYTES = 32 * MIB


@dataclass(frozen=True)
class Activations:
    first_start_bytes: int
    restart_bytes: int
    """Lower where compiling sets the peak, since a restart finds the compiled model on disk."""
    workspace_bytes: int
    """The part that stays allocated between steps."""


def stage_activations(run: ProfilingRun, calibration: Calibration) -> list[Activations]:
    hidden_bytes = run.step_tokens * run.shape.hidden_size * run.element_bytes
    held_bytes = _CUBLAS_WORKSPACE_BYTES + max(_expert_workspace_bytes(run), _index_workspace_bytes(run))
    attention_bytes = _latent_workspace_bytes(run) + (_INDEX_SCORE_BYTES if run.indexed_tokens else 0)
    # The experts' input is gathered from every data-parallel rank, and so is their output.
    gathered_bytes = 2 * run.parallelism.data * hidden_bytes if run.parallelism.data > 1 else 0
    layers_bytes = forward_bytes(run, run.step_tokens, calibration) + max(attention_bytes, gathered_bytes)
    # The extensible cache leaves room for the warm-up's peak, which the profiling run may miss.
    sampler_bytes = warm_sampler_bytes(run) if run.is_extensible else profiled_sampler_bytes(run)
    peaks = [layers_bytes] * run.parallelism.pipeline
    peaks[-1] = max(peaks[-1], hidden_bytes + sampler_bytes) + _drafter_states(run) * hidden_bytes
    # A later stage also holds the hidden state and the residual, as it received them.
    later = (held_bytes + 2 * hidden_bytes + peak_bytes for peak_bytes in peaks[1:])
    images_bytes, encoder_bytes = _encoder_bytes(run, calibration)
    first_bytes = held_bytes + images_bytes + max(peaks[0], encoder_bytes)
    first = Activations(max(first_bytes, _compile_bytes(run, hidden_bytes)), first_bytes, held_bytes)
    return [first, *(Activations(size_bytes, size_bytes, held_bytes) for size_bytes in later)]


def _drafter_states(run: ProfilingRun) -> int:
    """The hidden states of a whole step that are kept for a head to read."""
    if run.drafter is None or run.drafter.method == "draft_model":
        return 0
    return 2 * EAGLE3_STATES if run.drafter.method == "eagle3" else 1


def _compile_bytes(run: ProfilingRun, hidden_bytes: int) -> int:
    """Inductor times the first kernel on random inputs, one of which is the embedding table."""
    is_compiled = run.options.compiles and not run.eager
    if run.has_tower or not (is_compiled and run.release.profiles_compilation):
        return 0
    table_elements = run.shape.vocab_size * run.shape.hidden_size // run.parallelism.tensor
    table_bytes = table_elements * run.element_bytes
    return _CUBLAS_WORKSPACE_BYTES + table_bytes + hidden_bytes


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
        case CompressedAttention():
            mixer_width = 2 * mixer.heads * mixer.head_dim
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
    elements, is_batched = 0, run.options.batches_experts(run.parallelism)
    for layer in shape.distinct_layers:
        if isinstance(experts := layer.feed_forward, Experts):
            width, hidden = run.experts.width(experts), experts.latent_width or shape.hidden_size
            row = max(width, hidden) + max((1 + experts.gated) * width, hidden)
            elements = max(elements, row * (run.experts.count(experts) if is_batched else experts.active))
    # A rank's experts see the tokens of every data-parallel rank. Triton's kernels keep rows for
    # them all; FlashInfer's, for quantised experts, are taken to keep only those routed to the rank.
    is_compact = run.parallelism.expert and shape.quantization and run.generation in (HOPPER, BLACKWELL)
    ranks = 1 if is_compact and not is_batched else run.parallelism.data
    return ranks * run.step_tokens * elements * run.element_bytes


def _index_workspace_bytes(run: ProfilingRun) -> int:
    """An indexer gathers the keys of the context in the buffer that the experts use too."""
    sizes = [0]
    for mixer in run.shape.mixers:
        if isinstance(mixer, LatentAttention | CompressedAttention) and mixer.indexer:
            ratio = mixer.ratio if isinstance(mixer, CompressedAttention) else 1
            sizes.append(run.indexed_tokens // ratio * index_bytes(mixer))
    return max(sizes)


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
    if tower is None or not (run.has_tower and run.options.profiles_images):
        return 0, 0
    element_bytes = run.element_bytes
    images = max(1, run.step_tokens // tower.image_tokens)
    held = tower.patches * tower.patch_elements + tower.image_tokens * shape.hidden_size
    if run.loading.tower == "copied":
        # Each rank takes whole images instead of a slice of each.
        encoded, mlp_width = ceil_div(images, run.parallelism.tensor), 2.0 * tower.mlp_width
    else:
        encoded, mlp_width = images, 2 * tower.mlp_width / run.parallelism.tensor
    width = mlp_width + calibration.hidden_copies * tower.hidden_size
    return images * held * element_bytes, int(encoded * tower.patches * width * element_bytes)
