"""A server that a manifest starts. It holds only what is known to be harmless, and may be stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.manifests.nodes import Place

MAX_SERVERS = 1000
MAX_NAME_CHARACTERS = 150
MAX_MODEL_CHARACTERS = 1024


@dataclass(frozen=True, kw_only=True)
class DeclaredServer:
    name: str
    engine: str | None = None
    engine_version: str | None = None
    """`latest` for an image that follows the engine's releases. None where the image does not tell."""
    model: str | None = None
    """As it is written."""
    model_hints: tuple[str, ...] = ()
    """Other names that the file has for the model, which may tell what a folder holds."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    flags: str = ""
    """Those that are no settings, without their secrets."""
    replicas: int | None = 1
    """None where an autoscaler decides."""
    least_replicas: int = 1
    pods: int = 1
    """Of one replica."""
    gpus: int | None = None
    """What one replica asks for, over all its pods."""
    visible_gpus: int | None = None
    """What it can see, where a variable such as `CUDA_VISIBLE_DEVICES` limits that."""
    gpu: str | None = None
    """The smallest card that it selects; the label's own value if the catalogue lacks that."""
    gpu_label: str | None = None
    """The node label by which it does so."""
    gpu_part: str | None = None
    """A MIG profile, a size such as `12000 MiB`, or a share such as `50%`."""
    asks_for_amd: bool = False
    sharing: tuple[tuple[str, ...], ...] = ()
    """For each of its cards that others use too, their names, once for each replica."""
    is_time_sliced: bool = False
    """Then it only may share a card with those."""
    notes: tuple[Notice, ...] = ()
    error: str | None = None
    """Why it cannot be checked."""
    places: Mapping[str, Place] = field(default_factory=dict, compare=False)
    """Of its settings and flags by name, and of `server`, `model`, `image`, `gpus` and `gpu`."""

    @cached_property
    def parallelism(self) -> Parallelism:
        return parse_settings(self.settings).parallelism()

    @property
    def ranks(self) -> int:
        return self.parallelism.ranks

    @property
    def counted_replicas(self) -> int:
        """Under an autoscaler, the fewest with which it serves."""
        return max(1, self.least_replicas) if self.replicas is None else self.replicas

    @property
    def usable_gpus(self) -> int | None:
        return self.gpus if self.visible_gpus is None else self.visible_gpus

    def place_of(self, *names: str) -> Place | None:
        """That of the first of these that the file has, or else the server's own."""
        return next((self.places[name] for name in (*names, "server") if name in self.places), None)
