"""A declared server's remedies: those of a check, and those for its GPUs, its peak and a shared card."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import ceil, inf

from kvdash_inference.advice.checker import Checker
from kvdash_inference.advice.diff.checked import TOO_FEW_GPUS_CODE, CheckedServer, ServerCheck, UncheckedServer
from kvdash_inference.advice.diff.promise import PromiseVerdict
from kvdash_inference.advice.diff.requests import newest_with_its_flags
from kvdash_inference.advice.diff.revisions import FileRemedy, in_file, revision_of
from kvdash_inference.advice.diff.running import Peak
from kvdash_inference.advice.diff.sharing import SHARED_CODE, divided_card, leaves_room
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.promise import MOST_TIMES_THE_REPLICAS, more_replicas
from kvdash_inference.advice.remedies import Goal, find_remedies
from kvdash_inference.advice.remedies.edits import SMALLER_CACHE
from kvdash_inference.advice.remedies.hardware_changes import with_replicas
from kvdash_inference.advice.remedies.situation import Change, Situation
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.parallel import widest_split
from kvdash_inference.capacity.result import REJECTED_CODE, Remedy
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.node_labels import label_value
from kvdash_inference.manifests.rewriting import Revision
from kvdash_inference.manifests.server import DeclaredServer


def remedies_of(check: CheckedServer, checks: Mapping[str, ServerCheck], peak: Peak | None) -> list[FileRemedy]:
    """`peak` is what it must also hold, if it starts and does not."""
    goal = peak.goal if peak else Goal()
    if check.result.warns_of(TOO_FEW_GPUS_CODE):
        remedies = list(_for_gpus(check))
    elif check.result.warns_of(SHARED_CODE) and not check.result.starts:
        return list(_with_divided_card(check, checks))
    elif peak:
        remedies = list(_for_peak(check, peak))
    else:
        remedies = [*find_remedies(check.checker, check.request, check.result, goal), *_on_other_version(check)]
    remedies = [each for remedy in remedies for each in _on_selectable_card(remedy, check, goal)]
    if check.server.sharing:
        return [each for remedy in remedies for each in _beside_companions(remedy, check, checks, peak)]
    return [in_file(each, check.server, check.request) for each in remedies]


def remedies_for_speed(check: CheckedServer, promise: PromiseVerdict) -> list[FileRemedy]:
    if not (promise.replicas and promise.load.request_rate) or check.server.sharing:
        return []
    now = Situation(check.checker, check.request, check.result, Goal())
    remedies = more_replicas(now, promise.replicas, promise.load.request_rate)
    return [in_file(each, check.server, check.request) for each in remedies]


def remedies_of_rejected(check: UncheckedServer, lookup: Lookup) -> list[FileRemedy]:
    """For a server that is refused without a check."""
    server, remedies = check.server, _without_rejected_setting(check, lookup)
    if check.cause != "gpus" or remedies:
        return remedies
    cost = "It may need more than that: kvdash could not size it."
    return [FileRemedy(Remedy(f"{_more_gpus(server)}.", {}, "", cost), {server.name: Revision(gpus=server.ranks)})]


def _without_rejected_setting(check: UncheckedServer, lookup: Lookup) -> list[FileRemedy]:
    """For one that its model or its card cannot have: another split of its GPUs, or the default."""
    server, request = check.server, check.request
    if not (request and check.verdict == "refused") or server.sharing:
        return []
    try:
        checker = Checker(request, lookup)
    except InputError:  # the model is not known either
        return []
    if check.cause == "gpus" or check.cause in request.parallelism.to_settings():
        split = widest_split(checker.shape, server.usable_gpus or server.ranks)
        change = Change(f"Split its GPUs as {split}", "", request.with_parallelism(split))
    elif check.cause in server.settings:
        unset = request.with_settings(**{check.cause: None})
        change = Change(f"Leave out {check.cause}", "Its default applies.", unset)
    else:
        return []
    if (result := checker.attempt(change.request)) is None:
        return []
    remedies = _after(change, Situation(checker, change.request, result, Goal()))
    return [in_file(each, server, request) for each in remedies]


def _on_other_version(check: CheckedServer) -> Iterator[Remedy]:
    """For flags that its image rejects."""
    version = check.result.warns_of(REJECTED_CODE) and newest_with_its_flags(check.server)
    if not version:
        return
    # Read again, since a flag may be a setting in that version.
    fields = check.request.to_json() | {"engine_version": version}
    summary = f"Use {check.request.sized_engine.label(version)}, the newest that takes its flags"
    with suppress(InputError):
        change = Change(summary, "", CheckRequest.from_json(fields))
        yield from islice(_after(change, Situation(check.checker, check.request, check.result, Goal())), 1)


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
    yield from _after(Change(_more_gpus(check.server), cost, check.request), now)
    if usable:
        split = widest_split(check.checker.shape, usable)
        fewer = Change(f"Use the GPUs that it has ({split})", "", check.request.with_parallelism(split))
        hardware = fewer.request.hardware.to_json()
        yield from [each for each in _after(fewer, now) if each.request["hardware"] == hardware][:1]


def _more_gpus(server: DeclaredServer) -> str:
    return f"Give each replica {server.ranks:,} GPU{'s' * (server.ranks > 1)}"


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
        more = with_replicas(request, ceil(request.replicas * factor))
        if remedy := now.remedy(more):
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


def _beside_companions(
    remedy: Remedy, check: CheckedServer, checks: Mapping[str, ServerCheck], peak: Peak | None
) -> Iterator[FileRemedy]:
    """It was checked on cards of its own. On other cards, the file does not tell who else is there."""
    request = CheckRequest.from_json(remedy.request)
    if request.hardware.count > check.request.hardware.count or request.hardware.gpu != check.request.hardware.gpu:
        return
    result = check.checker.answer(request)
    revised = replace(check, request=request, alone=result, result=result)
    if leaves_room(revised, checks):
        yield in_file(remedy, check.server, check.request)
    elif not peak:  # a smaller share would undo what was to hold it
        for each, revisions in _with_divided_card(revised, checks):
            summary, cost = Change(remedy.summary[:-1], remedy.cost, request).words_before(each.summary, each.cost)
            yield FileRemedy(replace(each, summary=summary, cost=cost), revisions)


def _with_divided_card(check: CheckedServer, checks: Mapping[str, ServerCheck]) -> Iterator[FileRemedy]:
    """`check` may be revised already. `checks` are as the file has them."""
    if not (divided := divided_card(check, checks)):
        return
    shares = ", ".join(f"{each.settings.gpu_memory_utilization:g} to {name}" for name, (each, _) in divided.items())
    request, result = divided[check.server.name]
    remedy = Remedy(f"Divide the card: give {shares}.", request.to_json(), result.summary, SMALLER_CACHE)
    members = ((name, each) for name in divided if isinstance(each := checks[name], CheckedServer))
    yield FileRemedy(remedy, {name: revision_of(each.server, each.request, divided[name][0]) for name, each in members})
