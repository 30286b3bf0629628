"""What every format is read into: containers, in pods, that make up one replica."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kvdash_inference.capacity.result import Notice
from kvdash_inference.engines.registry import LAUNCHERS
from kvdash_inference.manifests.documents import option_words
from kvdash_inference.manifests.nodes import Block, Key, is_whole_number

SERVE = (LAUNCHERS[0].program, "serve")
"""How a format that starts the usual engine by itself begins the command."""

Labels = Mapping[str, Sequence[str]]
"""Node labels, each with the values that a pod accepts."""


class Replicas(NamedTuple):
    least: int = 1
    most: int | None = 1
    """None where an autoscaler has no limit, or the file gives no number."""
    written: str = ""
    """The least, as the file has it."""

    @classmethod
    def of(cls, block: Block, key: str = "replicas") -> "Replicas":
        if not is_whole_number(block.text(key) or "1"):
            return cls(1, None)
        return cls(block.count(key, 1), block.count(key, 1), block.text(key))

    @classmethod
    def between(cls, block: Block, least: str, most: str) -> "Replicas":
        """An autoscaler's bounds, under these keys."""
        return cls.of(block, least)._replace(most=cls.of(block, most).most if block.text(most) else None)


@dataclass(frozen=True, kw_only=True)
class Container:
    name: str = ""
    image: str = ""
    words: Sequence[str] = ()
    """Its command and its arguments."""
    has_program: bool = False
    """Whether the words replace the image's entry point, and are not its arguments."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """A variable whose value the file does not hold stands for itself, as `${NAME}`."""
    outer_variables: Mapping[str, str] = field(default_factory=dict)
    """Those that were filled into its words before it started."""
    missing_environment: str = ""
    """The name of a source of further variables that is not in the file."""
    files: Mapping[str, str] = field(default_factory=dict)
    """What is mounted in it from the file, by path."""
    folders: Mapping[str, str] = field(default_factory=dict)
    """Where each mounted folder comes from, by path. That may tell which model it holds."""
    resources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By Kubernetes' names: the limit, then the request."""
    device_ids: Sequence[str] = ()
    """The host's cards that it is given by name."""
    arguments: Key | None = None
    """The list to which a further flag is added, where that is not the one that ends `words`."""
    flag_keys: Mapping[str, Key] = field(default_factory=dict)
    """The keys from which the format makes flags, by the flag's name with underscores."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """The settings that must be written out once any is added, to stay as they are."""
    options: Block | None = None
    """A mapping in which any flag can be a key."""
    packages: Sequence[str] = ()
    """What the format installs in it, as pip's requirements."""
    takes_flags: bool = True
    """False where the file can set only what `flag_keys` has."""
    ignores_other_flags: bool = False
    """Whether its program passes over a flag that the engine lacks."""


@dataclass(frozen=True)
class Pod:
    containers: Sequence[Container]
    labels: Labels = field(default_factory=dict)
    count: int = 1
    """How many such pods one replica has."""


@dataclass(frozen=True)
class PodGroup:
    pods: Sequence[Pod]
    """The leader first."""
    replicas: Replicas = Replicas()  # noqa: RUF009 (immutable)
    has_size: bool = False
    """Whether the format says how many pods make a replica. Otherwise the command does."""
    is_pool: bool = False
    """Whether the pods are a Ray cluster, from which each replica takes the GPUs that it needs."""
    may_have_workers: bool = False
    """For a kind that is not known, which may start further pods for a replica."""
    runs_once: bool = False
    model: str = ""
    """Where the format fetches the model from, in place of the folder that the command names."""
    model_hints: Sequence[str] = ()
    """Names that may tell which model a folder holds."""
    host: str = ""
    """The machine, where all groups with this name are sure to be on one."""
    profiles: frozenset[str] = frozenset()
    """In a compose file, those with which it starts; none if it always does."""
    notes: Sequence[Notice] = ()
    error: str = ""
    """Why what was read is not all of it."""


class Declaration(NamedTuple):
    """A part of a file that may start a server."""

    name: str
    block: Block
    read: Callable[[], PodGroup]
    """Called late, since it may fail, and that must not hide the others."""


def key_words(keys: Mapping[str, Key]) -> Iterator[str]:
    """The arguments that a format makes from these keys."""
    given = {flag.replace("_", "-"): key.block.get(key.name) for flag, key in keys.items()}
    return option_words(Block(given))
