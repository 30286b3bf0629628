"""A pod as its source lists it, and as it was last seen. Both are stored, so neither holds a secret."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from kvdash_inference.errors import InputError

MAX_PODS = 2000

Listed = TypeVar("Listed")


class ServiceKey(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))


@dataclass(frozen=True, kw_only=True)
class FoundPod:
    id: str
    """It changes with whatever could change `declared`."""
    name: str
    namespace: str
    service: str = ""
    """Empty for a pod that runs no server."""
    revision: str = ""
    """That of the template which it was made from, if that is known."""
    created_s: float = 0
    url: str = ""
    """Empty until it has an address, and where it is read through Prometheus."""
    is_stopping: bool = False
    failure: str = ""
    """Why it will not come up by waiting, such as `CrashLoopBackOff`."""
    declared: dict[str, Any] | None = None
    """The server that its spec starts."""
    is_outdated: bool = False
    """Whether its source was edited since `declared` was read."""
    matchers: str = ""
    """They select its service's series in Prometheus."""

    @property
    def key(self) -> ServiceKey:
        return ServiceKey(self.namespace, self.service)


@dataclass(frozen=True, kw_only=True)
class PodStatus:
    """Its figures are None unless it answered."""

    id: str
    name: str
    revision: str
    state: str
    """online, starting, stopping or failed."""
    problem: str = ""
    usage: float | None = None
    running: float | None = None
    waiting: float | None = None
    kv_tokens: int | None = None
    """Of all its engines."""
    described: dict[str, Any] | None = None
    """What its other endpoints said. They are asked once for each start."""

    @property
    def answers(self) -> bool:
        return self.usage is not None


def demand_few(pods: list[Listed]) -> list[Listed]:
    if len(pods) > MAX_PODS:
        raise InputError(f"It lists {len(pods):,} pods, and the limit is {MAX_PODS:,}. Narrow the selector.")
    return pods
