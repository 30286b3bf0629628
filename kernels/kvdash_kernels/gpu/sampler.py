"""Sampling on a GPU: one launch for each kind of work, whatever the number of requests."""

from torch import Tensor

from kvdash_kernels.gpu.kernels import sampling
from kvdash_kernels.reference.sampler import ReferenceSampler
from kvdash_kernels.sampling import Draws, Masks, Penalties
from kvdash_kernels.staging import upload

# Every row may list the whole vocabulary, and no memory is set aside for that.
_ENTRIES_AT_ONCE = 1 << 19


class GpuSampler(ReferenceSampler):
    def penalise(self, logits: Tensor, penalties: Penalties) -> None:
        for first in range(0, len(penalties.entries), _ENTRIES_AT_ONCE):
            entries = penalties.entries[first : first + _ENTRIES_AT_ONCE]
            starts = (penalties.starts - first).clip(0, len(entries))
            sampling.penalise(logits, upload(starts, self.device), upload(entries, self.device))

    def mask(self, logits: Tensor, masks: Masks) -> None:
        sampling.mask(logits, *(upload(array, self.device) for array in masks))

    def draw(self, tokens: Tensor, logits: Tensor, draws: Draws) -> None:
        sampling.draw(tokens, logits, *(upload(array, self.device) for array in draws))
