"""One rank's share of a model under tensor parallelism."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from kvdash_kernels.ops import Callback, Op


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1
    all_reduce: Callable[[Tensor], object] = lambda tensor: None
    """Sums a tensor over the ranks, in place."""

    def of(self, tensor: Tensor, dim: int = 0, heads: int | None = None) -> Tensor:
        """This rank's part of a dimension. With fewer `heads` than ranks, neighbours share one."""
        parts = min(self.count, heads or self.count)
        return tensor.tensor_split(parts, dim)[self.index * parts // self.count]

    def first_of(self, size: int) -> int:
        """Where this rank's part of a dimension starts."""
        return self.index * (size // self.count) + min(self.index, size % self.count)

    def span(self, size: int) -> slice:
        """This rank's part of a dimension that the ranks divide evenly."""
        return slice(self.first_of(size), self.first_of(size) + size // self.count)

    def average(self, tensor: Tensor) -> None:
        self.all_reduce(tensor.div_(self.count))

    def sum_hidden(self) -> list[Op]:
        reduce = Callback(lambda hidden, _: self.all_reduce(hidden), capturable=True)
        return [reduce] if self.count > 1 else []

    def sum_update(self) -> list[Op]:
        reduce = Callback(lambda _, update: self.all_reduce(update), capturable=True)
        return [reduce] if self.count > 1 else []
