"""The slots that an engine sets aside for LoRA adapters. It allocates them with the weights."""

from collections.abc import Iterable
from typing import NamedTuple

from kvdash_inference.capacity.layers import Layer
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.tensors import ExpertSplit, Tensor, layer_tensors

# A fused matrix has a pair of adapter matrices for each of its parts.
_PARTS = {
    "qkv_proj": ("q_proj", "k_proj", "v_proj"),
    "gate_up_proj": ("gate_proj", "up_proj"),
    "fused_qkv_a_proj": ("q_a_proj", "kv_a_proj_with_mqa"),
    "in_proj": ("in_proj_b", "in_proj_c", "in_proj_x"),
    "in_proj_qkvz": ("in_proj_q", "in_proj_k", "in_proj_v", "in_proj_z", "in_proj_b", "in_proj_a"),
}
_ROW_PARALLEL = ("o_proj", "out_proj", "down_proj")
_COPIED = ("gate", "fused_qkv_a_proj")


class LoraSlots(NamedTuple):
    adapters: int
    rank: int
    modules: frozenset[str] | None = None
    """The projections that adapters may change; None for all."""
    has_embeddings: bool = False
    """Whether that includes the embedding and the output layer, where no modules are named."""
    is_sharded: bool = False
    """Whether tensor parallelism also divides the side that it leaves whole in the model."""
    fuses_experts: bool = False
    """Whether an expert's gate and up projections share one pair of matrices."""

    def layer_elements(self, layer: Layer, hidden: int, tp: int, experts: ExpertSplit) -> int:
        return self._elements(layer_tensors(layer, hidden, tp, experts), tp)

    def embedding_elements(self, shape: ModelShape, tp: int, *, first: bool, last: bool) -> int:
        """On a stage that is the first, the last, or both."""
        sides = {"embed_tokens": first * shape.vocab_size, "lm_head": last * shape.vocab_size // tp}
        adapted = (side for name, side in sides.items() if side and self._adapts_embedding(name))
        return self.adapters * self.rank * sum(side + shape.hidden_size for side in adapted)

    def _adapts_embedding(self, name: str) -> bool:
        return self.has_embeddings if self.modules is None else name in self.modules

    def _elements(self, tensors: Iterable[Tensor], tp: int) -> int:
        sides = 0
        for tensor in filter(self._adapts, tensors):
            is_one = tensor.module not in _PARTS or (self.fuses_experts and tensor.role == "experts")
            inputs, outputs = tensor.columns * (1 if is_one else len(_PARTS[tensor.module])), tensor.rows
            if self.is_sharded and tensor.module in _ROW_PARALLEL:
                outputs //= tp
            elif self.is_sharded and tensor.module not in _COPIED:
                inputs //= tp
            sides += tensor.copies * (inputs + outputs)
        return self.adapters * self.rank * sides

    def _adapts(self, tensor: Tensor) -> bool:
        if self.modules is None:
            return bool(tensor.module)
        names = ("experts",) if tensor.role == "experts" else (tensor.module, *_PARTS.get(tensor.module, ()))
        return not self.modules.isdisjoint(names)
