"""What speculative decoding adds to a model: a draft model, an EAGLE head, or its own MTP heads."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from kvdash_inference.capacity.layers import Attention, Layer
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.quantization import mtp_quantization
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.tensors import Tensor, layer_tensors
from kvdash_inference.capacity.weights import AS_USUAL, Loading, stage_weights, tensor_bytes

# EAGLE-3 reads the hidden states of an early, a middle and a late layer of the model.
EAGLE3_STATES = 3


class Drafter(NamedTuple):
    """It sits on the last pipeline stage, is split as the model is, and shares the model's pool."""

    method: str
    """`draft_model`, `eagle`, `eagle3` or `mtp`."""
    shape: ModelShape
    """For MTP, the model's own."""

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.shape.mtp_layers if self.method == "mtp" else self.shape.layers


def find_drafter(method: str | None, model: ModelShape, draft: ModelShape | None) -> Drafter | None:
    """None for a method that has no weights, and where the weights are not known."""
    if method == "mtp":
        return Drafter(method, model) if model.mtp_layers else None
    return Drafter(method, draft) if draft and method in ("draft_model", "eagle", "eagle3") else None


@lru_cache(maxsize=1024)
def drafter_bytes(
    drafter: Drafter,
    model: ModelShape,
    parallelism: Parallelism,
    dtype: str,
    quantization: str | None = None,
    loading: Loading = AS_USUAL,
) -> int:
    """On each rank of the last stage. `quantization` and `loading` are the model's."""
    shape, tp = drafter.shape, parallelism.tensor
    if drafter.method == "draft_model":
        [stage] = stage_weights(shape, parallelism._replace(pipeline=1), dtype, None, Loading(tower="none"))
        return stage.total_bytes
    experts = loading.experts(parallelism)
    tensors = [each for layer in drafter.layers for each in layer_tensors(layer, shape.hidden_size, tp, experts)]
    if drafter.method != "mtp":
        tensors += _eagle_tensors(drafter, model, tp)
    if parallelism.pipeline > 1:
        # A head shares the model's embedding only where that is on the same stage.
        tensors.append(Tensor("plain", ceil_div(shape.vocab_size, tp), shape.hidden_size))
    scheme = mtp_quantization(shape, quantization) if drafter.method == "mtp" else shape.quantization
    return tensor_bytes(tensors, dtype, scheme)


def _eagle_tensors(drafter: Drafter, model: ModelShape, tp: int) -> Iterator[Tensor]:
    """What a head has beside its layers."""
    hidden, mixer = drafter.shape.hidden_size, drafter.layers[0].mixer
    if drafter.method == "eagle":
        yield Tensor("plain", hidden, 2 * hidden)
        return
    yield Tensor("plain", hidden, EAGLE3_STATES * model.hidden_size)
    yield Tensor("head", ceil_div(drafter.shape.draft_vocab_size, tp), hidden)
    if isinstance(mixer, Attention):
        # Its first layer reads the embedding beside the hidden state.
        yield Tensor("attention", (mixer.heads // tp + 2 * mixer.rank_kv_heads(tp)) * mixer.head_dim, hidden)
