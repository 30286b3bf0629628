"""Which old server each new one replaces, and what is different: context, users, speed and cost."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kvdash_inference.advice.diff.checked import CheckedServer, ServerCheck
from kvdash_inference.capacity.latency import Speed
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.manifests.server import DeclaredServer

_ROLES = ("prefill", "decode")
_IDENTITIES: tuple[Callable[[DeclaredServer], Hashable], ...] = (
    lambda server: server.name,
    lambda server: server.name.rpartition("/")[2],
    lambda server: server.model and (server.model, tuple(role in server.name for role in _ROLES)),
)


class Difference(NamedTuple):
    name: str
    label: str
    before: Any
    after: Any

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"summary": f"{self.label}: {shown(self.before)} → {shown(self.after)}"}


def shown(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "none", True: "on", False: "off"}[value]
    return f"{value:,g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def predecessors(new: Sequence[DeclaredServer], old: Sequence[DeclaredServer]) -> dict[str, str]:
    """Old names by new. One that was renamed is known by its model."""
    pairs: dict[str, str] = {}
    for identity in _IDENTITIES:
        taken = set(pairs.values())
        waiting: dict[Hashable, list[str]] = {}
        for server in old:
            if server.name not in taken and (key := identity(server)):
                waiting.setdefault(key, []).append(server.name)
        for server in new:
            if server.name not in pairs and (names := waiting.get(identity(server))):
                pairs[server.name] = names.pop(0)
    return pairs


def cards_of(check: ServerCheck) -> tuple[int, str | None]:
    """Of all its replicas, at their fewest."""
    server = check.server
    gpu = check.request.hardware.gpu if isinstance(check, CheckedServer) else check.card
    return (server.ranks if server.gpus is None else server.gpus) * server.counted_replicas, gpu


def price_of(check: ServerCheck, prices: Mapping[str, float]) -> float | None:
    """For an hour. A part of a card has no price."""
    count, gpu = cards_of(check)
    is_whole = not (check.server.sharing or (check.server.gpu_part or "").endswith(("%", "MiB")))
    return round(count * prices[gpu], 2) if gpu and gpu in prices and is_whole else None


def differences(
    old: ServerCheck, new: ServerCheck, prices: Mapping[str, float], speeds: tuple[Speed, Speed] | None
) -> list[Difference]:
    """What the file changes, then what follows from it."""
    before, after = _declared(old), _declared(new)
    found = [Difference(name, name, before.get(name), after.get(name)) for name in {**before, **after}]
    found.append(Difference("verdict", "Verdict", old.verdict, new.verdict))
    if isinstance(old, CheckedServer) and isinstance(new, CheckedServer) and old.result.starts and new.result.starts:
        found += _capacity(old, new)
    found += _speed(*speeds) if speeds else []
    cards = (f"{count:,} × {gpu or 'GPU'}" for count, gpu in map(cards_of, (old, new)))
    found.append(Difference("cards", "Cards", *cards))
    if None not in (costs := [price_of(each, prices) for each in (old, new)]):
        found.append(Difference("price_per_hour", "Cost an hour", *costs))
    return [each for each in found if each.before != each.after]


def _declared(check: ServerCheck) -> dict[str, Any]:
    server = check.server
    engine = ENGINES[server.engine].label(server.engine_version) if server.engine else None
    replicas = f"{server.least_replicas:,} or more" if server.replicas is None else server.replicas
    own = {"name": server.name, "engine": engine, "model": server.model, "replicas": replicas}
    return own | dict(server.settings) | {"flags": server.flags or None}


def _capacity(old: CheckedServer, new: CheckedServer) -> Iterator[Difference]:
    lengths = [each.result.max_model_len or 0 for each in (old, new)]
    yield Difference("context", "Context", *lengths)
    tokens = min(lengths)
    yield Difference("users", f"Users at {tokens:,} tokens", _users(old, tokens), _users(new, tokens))
    if lengths[0] != lengths[1]:
        yield Difference("users_at_context", "Users at the whole context", *map(_users, (old, new), lengths))


def _users(check: CheckedServer, tokens: int) -> int:
    counted = check.checker.for_length(check.request, check.result, tokens)
    return counted.running_users if check.server.counted_replicas else 0


def _speed(old: Speed, new: Speed) -> Iterator[Difference]:
    figures: dict[tuple[str, str], Callable[[Speed], float]] = {
        ("ttft_ms", "TTFT in ms"): lambda speed: speed.ttft_ms.mean,
        ("tpot_ms", "TPOT in ms"): lambda speed: speed.tpot_ms.mean,
        ("output_tokens_s", "Tokens a second"): lambda speed: speed.output_tokens_s,
    }
    for (name, label), figure in figures.items():
        yield Difference(name, label, *(float(f"{figure(each):.3g}") for each in (old, new)))
