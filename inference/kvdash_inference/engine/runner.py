"""Loads a model, measures what is left for the cache, and computes the steps that it is given."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from kvdash_inference.cache.tiers import Copies
from kvdash_inference.capacity.engine_settings import EngineSettings
from kvdash_inference.capacity.parallel import require_divisible
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.source import read_config, read_path
from kvdash_inference.engine.executor import Executor, MultiprocExecutor, UniprocExecutor
from kvdash_inference.engine.failures import StartRefused, explain_non_finite
from kvdash_inference.engine.loading import ModelFiles
from kvdash_inference.engine.rank import Progress, Rank
from kvdash_inference.engine.rank_sampler import Sampled
from kvdash_inference.engine.sizing import at_length, measured_check, require_possible, tightest_device
from kvdash_inference.engines.kvdash.defaults import resolve
from kvdash_inference.engines.kvdash.layout import NULL_BLOCK, plan_layout
from kvdash_inference.engines.kvdash.runnable import why_not_runnable
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.step import Step
from kvdash_kernels.paging import Batch
from kvdash_kernels.sampling import NO_TOKEN, SamplingBatch


class Runner:
    """Made by `start`. `check` is the measured result, with the granted `max_model_len`."""

    def __init__(self, executor: Executor, shape: ModelShape, settings: EngineSettings, check: CheckResult) -> None:
        self.check = check
        self.settings = settings
        self.layout = plan_layout(shape, settings)
        self.num_blocks = check.num_blocks
        self.host_blocks = self.layout.host_blocks(settings.kv_offloading_size)
        self.vocab_size = shape.vocab_size
        self._executor = executor

    @classmethod
    def start(
        cls,
        folder: Path | Mapping[str, Any],
        settings: Settings,
        device: str = "cpu",
        random_weights: bool = False,
        progress: Progress | None = None,
        on_failure: Callable[[str], object] | None = None,
        backend: str | None = None,
    ) -> Self:
        """Start from a model's folder, or from a config's content with random weights.

        `on_failure` is called once, from any thread, if a rank dies. `backend` overrides the ranks'
        own choice. Raises `StartRefused` if the measured budget is too small, and `InputError` if
        the model cannot be loaded.
        """
        files = _read(folder, random_weights, settings)
        with ExitStack() as unless_started:
            executor = _start_executor(settings, device, progress or _ignore, on_failure or _ignore)
            unless_started.callback(executor.close)
            tightest = tightest_device(executor.call(Rank.describe))
            require_possible(files.shape, settings, tightest)
            executor.call(Rank.load, files, resolve(settings, files.shape, tightest), backend)
            check = measured_check(files.shape, settings, tightest, partial(executor.call, Rank.measure))
            if check.max_model_len is None:
                raise StartRefused(check)
            granted = at_length(settings, files.shape, tightest, check.max_model_len)
            runner = cls(executor, files.shape, granted, check)
            executor.call(Rank.allocate, runner.settings, runner.num_blocks, runner.host_blocks)
            unless_started.pop_all()
        return runner

    def execute(self, step: Step) -> None:
        """Start the forward pass. It may need the last step's tokens before they are collected."""
        self._executor.call(Rank.execute, self._batch(step) if step.chunks else None, step.copies)

    def logits(self) -> Tensor:
        """In place of sampling, on one rank: float32 [rows, vocabulary], until the next step."""
        [logits] = self._executor.call(Rank.logits)
        return logits

    def sample(self, rows: int, batch: SamplingBatch) -> None:
        """Start sampling the last forward pass. The step before it must have been collected."""
        self._executor.call(Rank.sample, rows, batch)

    def collect(self) -> Sampled:
        """Wait for the step that was last sampled."""
        return self._executor.call(Rank.collect)[-1]

    def find_fault(self) -> str | None:
        """Run one token, once the last step is collected. Its cache is in the null block."""
        zero, starts = np.zeros(1, np.int64), np.arange(2, dtype=np.int32)
        tables = np.full((len(self.layout.groups), 1, 1), NULL_BLOCK, np.int32)
        state_tables = np.full((1, self.layout.state_blocks), NULL_BLOCK, np.int32)
        batch = Batch(zero, zero, starts, tables, state_tables, zero)
        self._executor.call(Rank.execute, batch, Copies())
        self.sample(1, SamplingBatch())
        if self.collect().token_ids != [NO_TOKEN]:
            return None
        return explain_non_finite("a test prompt of one token", self.settings.dtype)

    def close(self) -> None:
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _batch(self, step: Step) -> Batch:
        tables, groups = step.tables(), len(self.layout.groups)
        state_tables = np.ascontiguousarray(tables[-1, :, : self.layout.state_blocks])
        rows = step.rows
        return Batch(step.tokens(), rows.positions, rows.starts, tables[:groups], state_tables, rows.logit_rows)


def _read(folder: Path | Mapping[str, Any], random_weights: bool, settings: Settings) -> ModelFiles:
    model = read_config(folder) if isinstance(folder, Mapping) else read_path(folder)
    if obstacle := why_not_runnable(model.shape, settings.quantization):
        raise InputError(obstacle, field="model")
    require_divisible(model.shape, settings.parallelism())
    if not (model.folder or random_weights or isinstance(folder, Mapping)):
        raise InputError(f"{folder} is only a config. Name the folder that holds the weights.", field="model")
    assert model.config is not None
    return ModelFiles(model.config, model.shape, None if random_weights else model.folder)


def _start_executor(
    settings: Settings, device: str, progress: Progress, on_failure: Callable[[str], object]
) -> Executor:
    if (parallelism := settings.parallelism()).ranks == 1:
        return UniprocExecutor(device, progress)
    return MultiprocExecutor(device, parallelism, progress, on_failure)


def _ignore(*_: object) -> None:
    pass
