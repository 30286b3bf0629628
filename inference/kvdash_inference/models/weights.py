"""Reads a checkpoint's tensors, cuts out this rank's share, and hands it to the back end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor

from kvdash_inference.capacity.modules import QUANTISED_TENSORS, module_kind
from kvdash_inference.capacity.shape import Quantization
from kvdash_inference.models.checkpoint import Checkpoint, RandomCheckpoint, SafetensorsCheckpoint, mismatch
from kvdash_inference.models.quantised import StoredMatrix, random_matrix
from kvdash_inference.models.shard import Shard
from kvdash_inference.models.unpacking import QuantisedModule
from kvdash_kernels.backend import Backend
from kvdash_kernels.weights import Concatenated, Linear, Norm, QuantisedLinear, stack_matrices


@dataclass(frozen=True)
class Projection:
    """[outputs, inputs] and its bias, as stored. Outputs are always picked from both."""

    weight: Tensor | StoredMatrix
    bias: Tensor | None = None

    @property
    def shape(self) -> torch.Size:
        return self.weight.shape if isinstance(self.weight, Tensor) else self.weight.codes.shape

    def pick(self, outputs: Callable[[Tensor], Tensor]) -> "Projection":
        weight = outputs(self.weight) if isinstance(self.weight, Tensor) else self.weight.pick(outputs)
        return Projection(weight, None if self.bias is None else outputs(self.bias))

    def share_of_inputs(self, shard: Shard, inputs: slice | Tensor) -> "Projection":
        """The ranks' results are summed, so each adds a share of the bias."""
        weight = self.weight[:, inputs] if isinstance(self.weight, Tensor) else self.weight.take_inputs(inputs)
        return Projection(weight, None if self.bias is None else self.bias.float() / shard.count)

    @classmethod
    def join(cls, parts: Sequence["Projection"]) -> "Projection":
        """The parts must all be plain, or have the same groups."""
        plain = [part.weight for part in parts if isinstance(part.weight, Tensor)]
        quantised = [part.weight for part in parts if isinstance(part.weight, StoredMatrix)]
        weight = torch.cat(plain) if plain else StoredMatrix.join(quantised)
        if all(part.bias is None for part in parts):
            return cls(weight)
        biases = [torch.zeros(part.shape[0]) if part.bias is None else part.bias.float() for part in parts]
        return cls(weight, torch.cat(biases))


@dataclass(frozen=True)
class Weights:
    """A place in a checkpoint. `weights / "mlp"` is a place below it."""

    checkpoint: Checkpoint
    backend: Backend
    shard: Shard
    int8: bool = False
    scheme: Quantization | None = None
    kept_quantised: frozenset[str] = frozenset()
    """The kinds of module that the plan keeps quantised here. Any other is dequantised."""
    prefix: str = ""

    def __truediv__(self, name: str | int) -> "Weights":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def has(self, name: str) -> bool:
        return self.checkpoint.has(self.prefix + name)

    def is_quantised(self, module: str) -> bool:
        return any(self.has(f"{module}.{name}") for name in QUANTISED_TENSORS)

    def has_matrix(self, module: str) -> bool:
        return self.has(f"{module}.weight") or self.is_quantised(module)

    def read(self, name: str, *shape: int) -> Tensor:
        return self.checkpoint.read(self.prefix + name, shape)

    def matrix(self, module: str, *shape: int) -> Tensor:
        """In floating point, however it is stored."""
        if self.is_quantised(module):
            return self._read_quantised(module, shape).dequantise()
        return self.read(f"{module}.weight", *shape)

    def projection(
        self, module: str, outputs: int, inputs: int, bias: bool = False, stack: tuple[int, ...] = ()
    ) -> Projection:
        shape = (*stack, outputs, inputs)
        is_kept = module_kind(self.prefix + module) in self.kept_quantised
        weight: Tensor | StoredMatrix
        if is_kept and self.is_quantised(module):
            weight = self._read_quantised(module, shape)
        elif is_kept and self.scheme and isinstance(self.checkpoint, RandomCheckpoint):
            weight = random_matrix(self.prefix + module, shape, self.scheme, self.shard.count)
        else:
            weight = self.matrix(module, *shape)
        return Projection(weight, self.read(f"{module}.bias", outputs) if bias else None)

    def vector(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.backend.device, torch.float32, copy=True).contiguous()

    def norm(self, name: str, size: int, eps: float, offset: float = 0.0) -> Norm:
        return Norm(self.vector(self.read(f"{name}.weight", size)) + offset, eps)

    def copy(self, projection: Projection) -> Linear:
        """On the host and not yet laid out. It is a copy, so that the model outlives its files."""
        bias = None if projection.bias is None else self.vector(projection.bias)
        if isinstance(projection.weight, StoredMatrix):
            return projection.weight.in_equal_groups(self.backend.dtype, bias)
        outputs, inputs = projection.shape
        return Linear(_copy(projection.weight, self.backend.dtype), None, bias, inputs, outputs)

    def pack(self, projection: Projection) -> Linear:
        return self._lay_out(self.copy(projection))

    def pack_stack(self, copies: Sequence[Linear]) -> Linear:
        return self._lay_out(stack_matrices(copies))

    def pack_joined(self, parts: Sequence[Projection]) -> Linear | Concatenated:
        """As one matrix, unless the checkpoint stores them differently."""
        packed = tuple(self.pack(Projection.join(list(run))) for _, run in groupby(parts, _input_groups))
        return Concatenated(packed) if len(packed) > 1 else packed[0]

    def pack_unquantised(self, weight: Tensor, dtype: torch.dtype | None = None) -> Linear:
        return self.backend.pack(_copy(weight, dtype or self.backend.dtype))

    def pack_by_inputs(self, projection: Projection) -> Linear:
        return self.pack(projection.share_of_inputs(self.shard, self.shard.span(projection.shape[1])))

    def _lay_out(self, linear: Linear) -> Linear:
        if isinstance(linear, QuantisedLinear):
            return self.backend.repack(linear)
        return self.backend.pack(linear.weight, linear.bias, int8=self.int8)

    def _read_quantised(self, module: str, shape: tuple[int, ...]) -> StoredMatrix:
        assert isinstance(self.checkpoint, SafetensorsCheckpoint)
        path = self.prefix + module
        if self.scheme is None:
            name = self.checkpoint.stored_name(path)
            raise mismatch(f"The module {name} is quantised, but the config has no quantization_config.")
        return QuantisedModule(self.checkpoint, path, self.scheme, self.shard.count, shape[:-2], *shape[-2:]).read()


def _copy(weight: Tensor, dtype: torch.dtype) -> Tensor:
    return weight.to(dtype, copy=True, memory_format=torch.contiguous_format)


def _input_groups(projection: Projection) -> list[int] | None:
    return projection.weight.groups.tolist() if isinstance(projection.weight, StoredMatrix) else None
