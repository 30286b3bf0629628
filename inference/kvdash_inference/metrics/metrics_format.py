"""What it takes to watch a kind of server."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kvdash_inference.metrics.exposition import Exposition
from kvdash_inference.metrics.facts import Facts
from kvdash_inference.metrics.reading import Reading

Ask = Callable[[str], Awaitable[Mapping[str, Any]]]
"""The JSON object at a path of the server; empty if there is none."""


@dataclass(frozen=True)
class MetricsFormat:
    prefix: str
    families: Sequence[str]
    usage_families: Sequence[str]
    """An engine is whatever reports one of these."""
    read: Callable[[Exposition], Reading]
    facts: Callable[[Sequence[Exposition]], Facts]
    describe: Callable[[Ask], Awaitable[Facts]]
    counts_blocks: bool
    """Whether it gives its pool in blocks, or else in tokens."""
    disaggregation_flag: str
    """With it, another server may do the prefill or the decoding of its requests."""
    when_absent: str
    """A sentence for an operator whose server's page lacks these metrics."""
    when_not_served: str = ""
    """The same, where a server may have no such page at all."""
    reports_flags: bool = False
    """Whether `describe` gives all the flags that it was started with."""


def reported(**counters: int | None) -> dict[str, int]:
    return {name: value for name, value in counters.items() if value is not None}
