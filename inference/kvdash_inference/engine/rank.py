"""One device's part of an engine. Its methods are the stages of a start, and then of a step."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from kvdash_inference.cache.tiers import Copies
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.rounding import ceil_div
from kvdash_inference.engine import profiling
from kvdash_inference.engine.block_store import BlockStore
from kvdash_inference.engine.loading import ModelFiles, load_stage
from kvdash_inference.engine.parallel_state import ParallelState
from kvdash_inference.engine.rank_sampler import RankSampler, Sampled
from kvdash_inference.engines.kvdash.defaults import step_rows
from kvdash_inference.engines.kvdash.layout import plan_layout
from kvdash_inference.hardware.device import Device
from kvdash_kernels import choose_backend, load_backend, load_sampler
from kvdash_kernels.backend import Program
from kvdash_kernels.ops import Callback
from kvdash_kernels.paging import Batch, Limits, Pool
from kvdash_kernels.sampling import SamplingBatch

Progress = Callable[[str, int, int], object]
"""Told the stage (`load`, `compile` or `profile`), how much of it is done, and of how much."""


class Rank:
    def __init__(self, torch_device: torch.device, device: Device, parallel: ParallelState, progress: Progress) -> None:
        self._torch_device = torch_device
        self._device = device
        self._parallel = parallel
        self._progress = progress

    def describe(self) -> Device:
        return self._device

    @profiling.explain_out_of_memory("loading the weights", "Use more devices, cpu_offload_gb or quantization int8")
    def load(self, files: ModelFiles, settings: EngineSettings, backend_name: str | None) -> None:
        backend_name = backend_name or choose_backend(self._device.kind, self._device.capability)
        self._backend = load_backend(backend_name, self._torch_device, getattr(torch, settings.dtype))
        self._hidden_size, self._vocab_size = files.shape.hidden_size, files.shape.vocab_size
        sampler = load_sampler(backend_name, self._torch_device)
        self._sampler = RankSampler(sampler, self._parallel, self._vocab_size)
        self._layout = plan_layout(files.shape, settings)
        progress = partial(self._progress, "load")
        self._model = load_stage(files, settings, self._backend, self._parallel, progress)

    @profiling.explain_out_of_memory("running the largest batch", "Lower max_num_batched_tokens or max_num_seqs")
    def measure(self, settings: EngineSettings) -> Measured:
        pool = self._pool(profiling.PROFILE_BLOCKS)
        pool.blocks.zero_()
        record, weights_bytes = partial(self._record, pool, settings), self._model.device_bytes
        if self._device.is_cpu:
            return profiling.measure_cpu(record, weights_bytes)
        self._progress("profile", 0, 1)
        batches = profiling.largest_batches(self._layout, _limits(settings), settings.max_model_len)
        sample = partial(profiling.sample_costliest, self._sampler, self._vocab_size)
        return profiling.measure_gpu(record, sample, batches, weights_bytes, self._device)

    @profiling.explain_out_of_memory("making the pool", "Lower gpu_memory_utilization or kv_cache_memory_bytes")
    def allocate(self, settings: EngineSettings, num_blocks: int, host_blocks: int) -> None:
        if not self._device.is_cpu:
            profiling.release_unused()
        pool = self._pool(num_blocks)
        self._blocks = BlockStore(self._backend, pool, host_blocks)
        self._program = self._record(pool, settings)
        self._overlaps = settings.async_scheduling

    def execute(self, batch: Batch | None, copies: Copies) -> None:
        """Like `sample`, on a GPU it only queues the work."""
        if batch and self._overlaps and batch.tokens.min() < 0:
            batch = replace(batch, sampled=self._sampler.tokens)
        self._logits = self._blocks.copy_around(copies, lambda: self._program.run(batch) if batch else None)

    def logits(self) -> Tensor | None:
        """This rank's columns, if it has any, until they are sampled."""
        return self._logits

    def sample(self, rows: int, batch: SamplingBatch) -> None:
        self._sampler.start(self._logits, rows, batch)

    def collect(self) -> Sampled:
        return self._sampler.collect()

    def _pool(self, num_blocks: int) -> Pool:
        block_bytes = self._layout.stages[self._parallel.place.stage].block_bytes
        return self._backend.allocate_pool(num_blocks, block_bytes, self._layout.block_size)

    def _record(self, pool: Pool, settings: EngineSettings) -> Program:
        ops = self._model.ops
        if settings.enforce_eager and not self._device.is_cpu:
            # A call that cannot be captured keeps the whole program out of CUDA graphs.
            ops = [Callback(lambda *_: None, capturable=False), *ops]
        progress = partial(self._progress, "compile")
        return self._backend.record(ops, self._hidden_size, pool, _limits(settings), progress)


def _limits(settings: EngineSettings) -> Limits:
    tokens = min(settings.max_num_batched_tokens, settings.max_num_seqs * settings.max_model_len)
    chunks = min(step_rows(settings), tokens)
    return Limits(tokens, chunks, ceil_div(settings.max_model_len, settings.block_size), chunks)
