"""What a model takes on its device beside its weights, measured by running the largest batches."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.engine.rank_sampler import RankSampler
from kvdash_inference.engine.sampling import Sampler, SamplingParams
from kvdash_inference.engine.sampling_batch import sampling_batch
from kvdash_inference.engines.kvdash.layout import PoolLayout
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_kernels.backend import Program
from kvdash_kernels.paging import Batch, Limits
from kvdash_kernels.sampling import Masks

PROFILE_BLOCKS = 2
"""All positions share the first block and all recurrent state the second, so any length runs."""
_COSTLIEST_PARAMS = SamplingParams(temperature=1.0, top_p=0.9, top_k=50, logprobs=20, repetition_penalty=2)


def measure_cpu(record: Callable[[], Program], weights_bytes: int) -> Measured:
    """The CPU's budget is a rule and not what is left over, so no batch is run for it."""
    return Measured(weights_bytes=weights_bytes, activation_bytes=record().workspace_bytes)


def measure_gpu(
    record: Callable[[], Program],
    sample: Callable[[Tensor | None, int], None],
    batches: Iterable[Batch],
    weights_bytes: int,
    device: Device,
) -> Measured:
    """The peak of reserved memory, which includes CUDA graphs and fragmentation."""
    release_unused()
    torch.cuda.reset_peak_memory_stats()
    program = record()
    for batch in batches:
        sample(program.run(batch), len(batch.logit_rows))
    torch.cuda.synchronize()
    used_bytes = device.usable_bytes - torch.cuda.mem_get_info()[0]
    outside_torch_bytes = used_bytes - torch.cuda.memory_reserved()
    return Measured(
        weights_bytes=weights_bytes,
        activation_bytes=max(0, torch.cuda.max_memory_reserved() - weights_bytes),
        overhead_bytes=max(0, outside_torch_bytes),
    )


def sample_costliest(sampler: RankSampler, vocab_size: int, logits: Tensor | None, rows: int) -> None:
    """It uses every kernel of the sampler, so none is compiled while serving."""
    samplers = [Sampler(_COSTLIEST_PARAMS, [0])] * rows
    masks = Masks(np.arange(rows), np.full((rows, ceil_div(vocab_size, 32)), -1, np.int32))
    batch = replace(sampling_batch(samplers, np.arange(rows)), masks=masks)
    sampler.start(None if logits is None else logits.zero_(), rows, batch)


def release_unused() -> None:
    """A dropped program's graphs and buffers may keep their memory in a reference cycle."""
    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def explain_out_of_memory(doing: str, way_out: str) -> Iterator[None]:
    """For a start, where an estimate can prove wrong or another process can take the device."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        figures = str(error).partition(" If reserved")[0]
        raise InputError(
            f"The device ran out of memory while {doing}. {way_out}. {figures}", field="settings"
        ) from None


def largest_batches(layout: PoolLayout, limits: Limits, length: int) -> Iterator[Batch]:
    """The most requests, the most decodes beside a prompt, and the longest chunks."""
    decodes = limits.chunks - 1
    beside_prompt = np.array([*range(limits.chunks), min(limits.tokens, decodes + length)], np.int32)

    def even(chunks: int) -> NDArray[np.int32]:
        return np.linspace(0, min(limits.tokens, chunks * length), chunks + 1).astype(np.int32)

    for starts in (even(limits.chunks), beside_prompt, even(max(1, limits.tokens // length))):
        chunks = len(starts) - 1
        positions = np.concatenate([np.arange(length - count, length) for count in np.diff(starts)])
        yield Batch(
            tokens=np.zeros_like(positions),
            positions=positions,
            starts=starts,
            tables=np.zeros((len(layout.groups), chunks, limits.table_blocks), np.int32),
            state_tables=np.ones((chunks, layout.state_blocks), np.int32),
            logit_rows=starts[1:].astype(np.int64) - 1,
        )
