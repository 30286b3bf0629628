"""A server's remedies, each as revisions of the servers that the file declares."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil, inf
from typing import Any, NamedTuple

from kvdash_inference.advice.diff.checked import TOO_FEW_GPUS_CODE, CheckedServer, ServerCheck
from kvdash_inference.advice.diff.running import Peak
from kvdash_inference.advice.diff.sharing import SHARED_CODE, divided_card
from kvdash_inference.advice.remedies import Goal, find_remedies
from kvdash_inference.advice.remedies.edits import SMALLER_CACHE
from kvdash_inference.advice.remedies.situation import Change, Situation
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.parallel import widest_split
from kvdash_inference.capacity.result import Remedy
from kvdash_inference.manifests.node_labels import label_value
from kvdash_inference.manifests.nodes import Place
from kvdash_inference.manifests.rewriting import Revision
from kvdash_inference.manifests.server import DeclaredServer

MOST_TIMES_THE_REPLICAS = 16


class FileRemedy(NamedTuple):
    remedy: Remedy
    revisions: Mapping[str, Revision]

    def to_json(self, server: DeclaredServer) -> dict[str, Any]:
        """With the line of `server` that it changes."""
        own = self.revisions[server.name]
        parts = {"gpu": own.gpu, "gpus": own.gpus, "image": own.engine_version}
        place = server.place_of(*filter(parts.get, parts), *own.settings)
        revisions = {name: each.to_json() for name, each in self.revisions.items()}
        return vars(self.remedy) | place_fields(place) | {"revisions": revisions}


def place_fields(place: Place | None) -> dict[str, Any]:
    return place._asdict() if place else dict.fromkeys(Place._fields)


def remedies_of(check: CheckedServer, checks: Mapping[str, ServerCheck], peak: Peak | None) -> list[FileRemedy]:
    """`peak` is what it must also hold, if it starts and does not."""
    goal = peak.goal if peak else Goal()
    if check.result.warns_of(TOO_FEW_GPUS_CODE):
        remedies = list(_for_gpus(check))
    elif check.result.warns_of(SHARED_CODE) and not check.result.starts:
        return list(_for_shared_card(check, checks))
    elif peak:
        remedies = list(_for_peak(check, peak))
    else:
        remedies = list(find_remedies(check.checker, check.request, check.result, goal))
    remedies = [each for remedy in remedies for each in _on_selectable_card(remedy, check, goal)]
    name = check.server.name
    return [FileRemedy(each, {name: _revision(check, CheckRequest.from_json(each.request))}) for each in remedies]


def _on_selectable_card(remedy: Remedy, check: CheckedServer, goal: Goal) -> Iterator[Remedy]:
    """A cloud's label offers few cards, and one that it lacks is no remedy there."""
    label, request = check.server.gpu_label, CheckRequest.from_json(remedy.request)
    if not label or request.hardware.gpu == check.request.hardware.gpu or label_value(label, request.hardware.gpu):
        yield remedy
        return
    present, now = check.checker.device, Situation(check.checker, check.request, check.result, goal)
    for card in check.checker.lookup.larger_cards(present):
        moved = replace(request, hardware=replace(request.hardware, gpu=card.name))
        change = Change(
            f"Move to {card.name}", f"{moved.hardware.count} {card.name} in place of {present.name}.", moved
        )
        is_offered = card.memory_bytes > present.memory_bytes and label_value(label, card.name)
        if is_offered and moved.settings == check.request.settings and (found := now.remedy(change)):
            yield found
            return


def _for_gpus(check: CheckedServer) -> Iterator[Remedy]:
    """As many GPUs as ranks, or as many ranks as GPUs."""
    now = Situation(check.checker, check.request, check.result, Goal())
    ranks, usable = check.server.ranks, check.server.usable_gpus or 0
    cost = f"{ranks - usable:,} more for each replica."
    yield from _after(Change(f"Give each replica {ranks:,} GPU{'s' * (ranks > 1)}", cost, check.request), now)
    if usable:
        split = widest_split(check.checker.shape, usable)
        fewer = Change(f"Use the GPUs that it has ({split})", "", check.request.with_parallelism(split))
        hardware = fewer.request.hardware.to_json()
        yield from [each for each in _after(fewer, now) if each.request["hardware"] == hardware][:1]


def _for_peak(check: CheckedServer, peak: Peak) -> Iterator[Remedy]:
    request, result = check.request, check.result
    now = Situation(check.checker, request, result, peak.goal)
    sequences = ceil(peak.running / result.caches)
    if sequences > result.settings["max_num_seqs"]:
        raised = Change(f"Set max_num_seqs to {sequences:,}", "", request.with_settings(max_num_seqs=sequences))
        yield from _after(raised, now)
    else:
        yield from find_remedies(check.checker, request, result, peak.goal)
    factor = max(inf if peak.usage is None else peak.usage, sequences / result.settings["max_num_seqs"])
    if factor < MOST_TIMES_THE_REPLICAS and not check.server.sharing:
        replicas = ceil(request.replicas * factor)
        cost = f"{(replicas - request.replicas) * request.hardware.count:,} more of the same card."
        if remedy := now.remedy(Change(f"Run {replicas:,} replicas", cost, replace(request, replicas=replicas))):
            yield remedy


def _after(first: Change, now: Situation) -> Iterator[Remedy]:
    """That change alone if it is enough, else with each remedy of what it leads to."""
    if remedy := now.remedy(first):
        yield remedy
    elif now.checker.attempt(first.request):
        for further in find_remedies(now.checker, first.request, now.checker.answer(first.request), now.goal):
            summary, cost = first.words_before(further.summary, further.cost)
            is_overtaken = further.request["hardware"]["count"] != first.request.hardware.count
            yield further if is_overtaken else replace(further, summary=summary, cost=cost)


def _for_shared_card(check: CheckedServer, checks: Mapping[str, ServerCheck]) -> Iterator[FileRemedy]:
    if not (divided := divided_card(check, checks)):
        return
    shares = ", ".join(f"{each.settings.gpu_memory_utilization:g} to {name}" for name, (each, _) in divided.items())
    request, result = divided[check.server.name]
    remedy = Remedy(f"Divide the card: give {shares}.", request.to_json(), result.summary, SMALLER_CACHE)
    members = ((name, each) for name in divided if isinstance(each := checks[name], CheckedServer))
    yield FileRemedy(remedy, {name: _revision(each, divided[name][0]) for name, each in members})


def _revision(check: CheckedServer, new: CheckRequest) -> Revision:
    old, server = check.request, check.server
    before, after = (
        each.settings.to_json() | {name: size or 1 for name, size in _sizes(each).items()} for each in (old, new)
    )
    settings = {name: after.get(name) for name in {**before, **after} if before.get(name) != after.get(name)}
    # A flag that spells a setting in a way that the version rejects is written anew.
    respelled = (old.syntax.setting_of(flag) for flag in old.flags if flag not in new.flags)
    settings |= {name: after.get(name) for name in respelled if name}
    has_other_count = new.hardware.count != (old.hardware.count if server.usable_gpus is None else server.usable_gpus)
    return Revision(
        settings,
        flags=new.syntax.line(new.flags) if new.flags != old.flags else None,
        replicas=new.replicas if new.replicas != old.replicas else None,
        gpus=new.hardware.count if has_other_count else None,
        gpu=new.hardware.gpu if new.hardware.gpu != old.hardware.gpu else None,
        engine_version=new.engine_version if new.engine_version != old.engine_version else None,
    )


def _sizes(request: CheckRequest) -> dict[str, Any]:
    """A size of 1 is the same whether it is written or not."""
    return {name: size for name, size in request.parallelism.to_settings().items() if name.endswith("_size")}
