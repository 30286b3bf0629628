"""Reads a checkpoint's tensors, cuts out this rank's share, and hands it to the back end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kvdash_inference.models.checkpoint import Checkpoint
from kvdash_inference.models.shard import Shard
from kvdash_kernels.backend import Backend
from kvdash_kernels.weights import Linear, Norm


@dataclass(frozen=True)
class Projection:
    """[outputs, inputs] and its bias, as stored. Outputs are always picked from both."""

    weight: Tensor
    bias: Tensor | None = None

    def pick(self, outputs: Callable[[Tensor], Tensor]) -> "Projection":
        return Projection(outputs(self.weight), None if self.bias is None else outputs(self.bias))

    @classmethod
    def join(cls, parts: Sequence["Projection"]) -> "Projection":
        weight = torch.cat([part.weight for part in parts])
        if all(part.bias is None for part in parts):
            return cls(weight)
        biases = [torch.zeros(len(part.weight)) if part.bias is None else part.bias.float() for part in parts]
        return cls(weight, torch.cat(biases))


@dataclass(frozen=True)
class Weights:
    """A place in a checkpoint. `weights / "mlp"` is a place below it."""

    checkpoint: Checkpoint
    backend: Backend
    shard: Shard
    int8: bool = False
    prefix: str = ""

    def __truediv__(self, name: str | int) -> "Weights":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def has(self, name: str) -> bool:
        return self.checkpoint.has(self.prefix + name)

    def read(self, name: str, *shape: int) -> Tensor:
        return self.checkpoint.read(self.prefix + name, shape)

    def projection(self, name: str, outputs: int, inputs: int, bias: bool = False) -> Projection:
        weight = self.read(f"{name}.weight", outputs, inputs)
        return Projection(weight, self.read(f"{name}.bias", outputs) if bias else None)

    def vector(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.backend.device, torch.float32, copy=True).contiguous()

    def norm(self, name: str, size: int, eps: float, offset: float = 0.0) -> Norm:
        return Norm(self.vector(self.read(f"{name}.weight", size)) + offset, eps)

    def pack(self, projection: Projection) -> Linear:
        bias = None if projection.bias is None else self.vector(projection.bias)
        return self.backend.pack(self._own(projection.weight, self.backend.dtype), bias, int8=self.int8)

    def pack_unquantised(self, weight: Tensor, dtype: torch.dtype | None = None) -> Linear:
        return self.backend.pack(self._own(weight, dtype or self.backend.dtype))

    def pack_by_inputs(self, projection: Projection) -> Linear:
        """This rank's share of the inputs. Results are summed, so each adds a share of the bias."""
        bias = None if projection.bias is None else projection.bias.float() / self.shard.count
        return self.pack(Projection(self.shard.of(projection.weight, -1), bias))

    def _own(self, weight: Tensor, dtype: torch.dtype) -> Tensor:
        """A copy, so that the model outlives its files."""
        return weight.to(dtype, copy=True, memory_format=torch.contiguous_format)
