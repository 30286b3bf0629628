"""What a service holds between rollouts, and what a rollout did to that."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ServiceCapacity:
    revisions: list[str]
    pods: int
    kv_tokens: int | None
    """Of all its pods. None if one of them does not report its pool."""
    setup: dict[str, Any]
    """Its version, model, card and settings, as far as they are known."""

    def __str__(self) -> str:
        pods = f"{self.pods:,} {'pod' if self.pods == 1 else 'pods'}"
        return f"{self.kv_tokens:,} tokens in {pods}" if self.kv_tokens else pods


def describe_rollout(before: ServiceCapacity, after: ServiceCapacity | None) -> str:
    if after is None:
        return f"It has not finished. Capacity before: {before}."
    growth = after.kv_tokens / before.kv_tokens - 1 if before.kv_tokens and after.kv_tokens else 0
    sentences = ["It was rolled back."] if after.revisions == before.revisions else []
    sentences.append(f"Capacity before: {before}.")
    sentences.append(f"After: {after} ({growth:+.1%})." if growth else f"After: {after}.")
    if changes := ", ".join(_changes(before.setup, after.setup)):
        sentences.append(f"Changed: {changes}.")
    return " ".join(sentences)


def _changes(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"{name} {before.get(name, 'not set')} → {after.get(name, 'not set')}"
