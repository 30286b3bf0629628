"""From a group of pods to its servers: which containers are one, and what a replica asks for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from kvdash_inference.capacity.result import Notice
from kvdash_inference.errors import InputError
from kvdash_inference.manifests import accelerators
from kvdash_inference.manifests.commands import command_of, command_places, model_hints, syntax_of
from kvdash_inference.manifests.node_labels import SPELLED_LABELS, Selection, is_time_sliced, mig_profile, select_card
from kvdash_inference.manifests.nodes import is_whole_number, place_of
from kvdash_inference.manifests.pods import Container, Pod, PodGroup
from kvdash_inference.manifests.server import DeclaredServer
from kvdash_inference.manifests.starts import Start, find_starts, may_be_server, named_engine
from kvdash_inference.manifests.versions import engine_version

_JOINS_RAY = re.compile(r"ray start|multi-node-serving|RAY_ADDRESS")
_NOT_FOUND = (
    "No command that starts an engine was found in it. If a script in its image starts one, "
    "mount that script from a ConfigMap, or write the command here."
)


@dataclass(frozen=True)
class FoundServer:
    """A server, and the parts of the file that it was read from, which may hold secrets."""

    server: DeclaredServer
    group: PodGroup
    pod: Pod | None = None
    starts: Sequence[Start] = ()
    """The leader's, then those of its workers."""
    selection: Selection = Selection()  # noqa: RUF009 (immutable)


def find_servers(name: str, group: PodGroup) -> Iterator[FoundServer]:
    """The servers are in the first pod that starts an engine. Other pods are their workers."""
    blank = DeclaredServer(name=name, replicas=_fixed_replicas(group), least_replicas=group.replicas.least)
    found = [(pod, each, _starts(each)) for pod in group.pods if pod.count for each in pod.containers]
    leader = next((pod for pod, _, starts in found if starts), None)
    workers = [start for pod, _, starts in found if pod is not leader and isinstance(starts, list) for start in starts]
    own = [(each, starts) for pod, each, starts in found if pod is leader and starts]
    for container, starts in own:
        assert leader
        named = replace(blank, name=f"{name}-{container.name}") if len(own) > 1 else blank
        if isinstance(starts, InputError):
            yield _unread(named, group, leader, container, str(starts))
            continue
        by_port: dict[str, list[Start]] = {}
        for start in starts:
            by_port.setdefault(start.value_of("--port") if len(starts) > 1 else "", []).append(start)
        for number, alternatives in enumerate(by_port.values(), 1):
            numbered = replace(named, name=f"{named.name}-{number}") if len(by_port) > 1 else named
            yield _read(numbered, group, leader, [*alternatives, *workers], len(alternatives))
    opaque = [(pod, each) for pod, each, _ in found if not own and not group.runs_once and may_be_server(each)]
    if opaque:
        yield _unread(blank, group, *opaque[0], group.error or _NOT_FOUND)
    elif group.error and not own:
        yield FoundServer(replace(blank, error=group.error), group)


def _starts(container: Container) -> list[Start] | InputError:
    try:
        return find_starts(container)
    except InputError as error:
        return error if named_engine(container) or may_be_server(container) else []


def _fixed_replicas(group: PodGroup) -> int | None:
    return group.replicas.least if group.replicas.least == group.replicas.most else None


def _unread(blank: DeclaredServer, group: PodGroup, pod: Pod, container: Container, error: str) -> FoundServer:
    found = _with_card(FoundServer(replace(blank, engine=named_engine(container), error=error), group, pod), container)
    try:
        return replace(found, server=replace(found.server, **_asked(group, pod, container)))
    except InputError:
        return found


def _read(blank: DeclaredServer, group: PodGroup, pod: Pod, starts: list[Start], alternatives: int) -> FoundServer:
    """`starts` begins with those of one container, of which its script may run any."""
    start, container = starts[0], starts[0].container
    blank = replace(blank, engine_version=engine_version(start))
    try:
        command, *others = (command_of(each, group) for each in starts[:alternatives])
        if any((each.model, each.settings) != (command.model, command.settings) for each in others):
            raise InputError("Its script chooses between commands with different settings. Keep one.")
        blank = replace(blank, model=command.model)
        server = replace(
            blank,
            engine=command.engine,
            model_hints=model_hints(start, group, command.model),
            settings=command.settings,
            flags=syntax_of(start).line(command.flags),
            notes=(*group.notes, *start.notes),
            error=group.error or _unreadable(start),
            places={name: place for name, place in command_places(start, group, command) if place},
            **_asked(group, pod, container),
        )
    except InputError as error:
        message = str(error).replace("the paste", "the file").replace("The paste", "The file")
        unread = _unread(blank, group, pod, container, message)
        return replace(unread, server=replace(unread.server, engine=start.invocation.launcher.engine))
    server = _with_visible_gpus(_over_pods(server, group, start), start)
    return _with_card(FoundServer(server, group, pod, starts), container)


def _unreadable(start: Start) -> str | None:
    container = start.container
    if other := accelerators.other_accelerator(container):
        return f"It runs on {other}, and kvdash sizes this engine for NVIDIA's and AMD's GPUs only."
    written = (getattr(text, "extent", None) for text in start.texts)
    if container.missing_environment and any(re.search(r"\$\{\w+:?[-=+]", each.text) for each in written if each):
        return f"Its command has defaults that {container.missing_environment:.64} may override. Give that file too."
    return None


def _asked(group: PodGroup, leader: Pod, container: Container) -> dict[str, Any]:
    """The pods and GPUs of one replica."""
    total = None
    for pod in group.pods:
        for count in map(accelerators.gpu_count, [container] if pod is leader else pod.containers):
            total = total if count is None else (total or 0) + count * pod.count
    return {"pods": sum(pod.count for pod in group.pods), "gpus": total}


def _over_pods(server: DeclaredServer, group: PodGroup, start: Start) -> DeclaredServer:
    """Where the format does not group its pods, the command may."""
    if group.is_pool and server.gpus:
        gpus = min(server.gpus, server.ranks)
        return replace(server, gpus=gpus, pods=ceil(gpus / (server.gpus / server.pods)))
    pods = 1 if group.has_size else _pods_spanned(server, start, group.may_have_workers)
    if pods == 1:
        return server
    if server.least_replicas < pods:
        error = f"Its command joins {pods} pods, and it has {server.least_replicas}. Those elsewhere are not counted."
        return replace(server, error=error)
    whole = server.least_replicas // pods
    in_all = server.gpus and server.gpus * pods
    return replace(server, pods=pods, gpus=in_all, least_replicas=whole, replicas=server.replicas and whole)


def _pods_spanned(server: DeclaredServer, start: Start, may_have_workers: bool) -> int:
    data = server.settings.get("data_parallel_size", 1)
    if is_whole_number(nodes := start.value_of("--nnodes", "-n")):
        return max(1, int(float(nodes)))
    if start.value_of("--data-parallel-rank"):
        return data
    if is_whole_number(local := start.value_of("--data-parallel-size-local", "-dpl")):
        return ceil(data / max(1, float(local)))
    has_workers = may_have_workers or any(map(_JOINS_RAY.search, (*start.texts, *start.container.environment)))
    return ceil(server.ranks / server.gpus) if has_workers and server.gpus else 1


def _with_visible_gpus(server: DeclaredServer, start: Start) -> DeclaredServer:
    visible = accelerators.visible_cards(start.container, start.invocation.environment)
    if visible is None or len(visible) == accelerators.gpu_count(start.container):
        return server
    return replace(server, visible_gpus=len(visible) * server.pods)


def _with_card(found: FoundServer, container: Container) -> FoundServer:
    pods, labels = [found.pod, *found.group.pods], found.pod.labels if found.pod else {}
    selection = next((each for pod in pods if pod and (each := select_card(pod.labels)).key), Selection())
    cards = [card.device.name for card in selection.cards]
    notes = list(found.server.notes)
    if len(cards) > 1:
        message = f"It may be placed on {' or '.join(cards)}, and is checked on the smallest."
        notes.append(Notice("several_cards", message, "note"))
    places = {"gpu": place_of(selection.value), "gpus": place_of(*accelerators.gpu_amounts(container))}
    server = replace(
        found.server,
        gpu=cards[0] if cards else selection.unknown_name,
        gpu_label=selection.key if selection.key in SPELLED_LABELS else None,
        gpu_part=accelerators.gpu_part(container) or mig_profile(labels),
        asks_for_amd="amd.com/gpu" in container.resources,
        is_time_sliced=is_time_sliced(labels) or "nvidia.com/gpu.shared" in container.resources,
        notes=tuple(notes),
        places={**found.server.places, **{name: place for name, place in places.items() if place}},
    )
    return replace(found, server=server, selection=selection)
