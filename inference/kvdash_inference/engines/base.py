"""What kvdash knows of an engine. Other code asks these values, and never compares a name."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands.flags import Flag, FlagChange
from kvdash_inference.commands.invocations import Launcher
from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.hardware.device import Device
from kvdash_inference.logs.log_format import LogFormat
from kvdash_inference.metrics.metrics_format import MetricsFormat
from kvdash_inference.speed.server import Server


class FitRequest(NamedTuple):
    """A check of one replica, with its names looked up."""

    shape: ModelShape
    settings: Settings
    device: Device
    device_count: int | None = None
    """None for as many devices as the parallel sizes need."""
    version: str | None = None
    flags: tuple[Flag, ...] = ()
    measured: Sequence[Measured] = ()
    """One for each pipeline stage, or one for all."""
    with_reasons: bool = True
    """Wording a shortfall takes a third of the time, which a caller that tries many can save."""
    draft: ModelShape | None = None
    """The shape of `spec_model`; None where none is named, or it could not be read."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EngineSpec:
    name: str
    """In requests, results and the database."""
    title: str
    package: str
    """On PyPI."""
    syntax: Callable[[str | None], Syntax]
    """The command line of a version; of the newest known for None."""
    launcher: Launcher | None = None
    """None where its commands are not read."""
    logs: LogFormat | None = None
    metrics: MetricsFormat | None = None
    """None where its servers cannot be watched."""

    def label(self, version: str | None) -> str:
        return f"{self.title} {version}" if version else self.title


@dataclass(frozen=True, kw_only=True, eq=False)
class SizedEngine(EngineSpec):
    """One whose sizing rules are known, so that checks, searches and audits answer for it."""

    fit: Callable[[FitRequest], CheckResult]
    """Raises `InputError` for what the engine would reject before it looks at memory."""
    model_limit: Callable[[FitRequest], int]
    """The longest context that it lets the model have."""
    series: Callable[[str | None], Hashable] | None = None
    """Equal for versions that size alike, and unlike other engines'. It keys saved measurements.

    It raises `InputError` for text that is no version. None for an engine without versions.
    """
    server: Callable[[FitRequest, CheckResult], Server] | None = None
    """Its pool, its way of scheduling and its kernels' constants, from which speed is predicted."""
    cache_holding: Callable[[FitRequest, int], int | None] | None = None
    """The cache's bytes from its pool's tokens, where it reports only these. None if a flag limits them."""
    flag_changes: Callable[[ModelShape, tuple[Flag, ...]], Iterable[FlagChange]] = lambda shape, flags: ()
    """Changes of its own flags that a remedy may try for a larger cache, mildest first."""
    eight_bit_weights: str
    """The `quantization` that it can make at load."""
    spare_memory_label: str = "Not used"
    """For what a check leaves of a device beside the weights, the overhead and the cache."""
    runs_on_cpu: bool = False
    spans_nodes: bool = True
    """Whether the ranks of one replica may be on several machines."""
    is_deployable: bool = False
    """Whether kvdash's own workers run it."""
