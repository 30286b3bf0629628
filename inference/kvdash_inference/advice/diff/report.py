"""A diff as JSON, from which every other form of it is made."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kvdash_inference.advice.diff.changes import cards_of, differences, predecessors, price_of
from kvdash_inference.advice.diff.checked import CheckedServer, ServerCheck, check_server
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.promise import judge_promise
from kvdash_inference.advice.diff.remedies import remedies_for_speed, remedies_of, remedies_of_rejected
from kvdash_inference.advice.diff.revisions import place_fields
from kvdash_inference.advice.diff.running import Baseline, RunningServer, baseline_of
from kvdash_inference.advice.diff.sharing import with_companions
from kvdash_inference.advice.diff.wording import outcome
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.speed import with_speed
from kvdash_inference.capacity.latency import Speed
from kvdash_inference.capacity.result import Notice
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.server import DeclaredServer
from kvdash_inference.speed.load import Load

FindRunning = Callable[[str], RunningServer | None]

CLIENTS_A_REPLICA = 8
USUAL_LENGTHS = (1024, 256)
_OUTCOMES = {
    "fits": "would start",
    "clamped": "would be clamped",
    "too small": "would be too small",
    "too slow": "would be too slow",
    "refused": "would be refused",
    "unknown": "unknown",
}


def diff(
    servers: Sequence[DeclaredServer],
    before: Sequence[DeclaredServer] | None,
    options: DiffOptions,
    lookup: Lookup,
    find_running: FindRunning | None = None,
) -> dict[str, Any]:
    """Its remedies have no edits yet: `with_edits` adds those, where the files are."""
    run = _Run(servers, before, options, lookup, find_running)
    reports = [run.report(name) for name in run.new]
    removed = [_identity(each, run.prices) for name, each in run.old.items() if name not in run.replaced.values()]
    verdicts = {each["verdict"] for each in reports}
    return {
        "verdict": next((each for each in ("refused", "unknown", "clamped") if each in verdicts), "fits"),
        "summary": _summary(reports, removed),
        "servers": reports,
        "removed": removed,
        "unwatched": [each["name"] for each in reports if find_running and "peak" not in each],
        "ignored": [each.name for each in servers if each.name in options.ignore],
        "totals": {
            "after": _totals(run.new, run.prices),
            "before": None if before is None else _totals(run.old, run.prices),
        },
    }


def check_servers(servers: Sequence[DeclaredServer], options: DiffOptions, lookup: Lookup) -> dict[str, ServerCheck]:
    """By name, and each beside those that share its cards."""
    return _together(_each_alone(servers, options, lookup))


def _each_alone(servers: Sequence[DeclaredServer], options: DiffOptions, lookup: Lookup) -> dict[str, ServerCheck]:
    return {each.name: check_server(each, options, lookup) for each in servers if each.name not in options.ignore}


def _together(checks: Mapping[str, ServerCheck]) -> dict[str, ServerCheck]:
    return {name: with_companions(each, checks) for name, each in checks.items()}


class _Run:
    def __init__(
        self,
        servers: Sequence[DeclaredServer],
        before: Sequence[DeclaredServer] | None,
        options: DiffOptions,
        lookup: Lookup,
        find_running: FindRunning | None,
    ) -> None:
        self._options, self._lookup, self._has_before = options, lookup, before is not None
        self.prices = priced_cards(options, lookup)
        self.new, self.old = _each_alone(servers, options, lookup), _each_alone(before or (), options, lookup)
        self.replaced = predecessors(*([each.server for each in checks.values()] for checks in (self.new, self.old)))
        self._baselines: dict[str, Baseline] = {}
        self._watched: dict[str, dict[str, Any]] = {}
        for name in self.new if find_running else ():
            if running := find_running and (find_running(name) or find_running(self.replaced.get(name, name))):
                self._measure(name, running)
        self.new, self.old = _together(self.new), _together(self.old)

    def _measure(self, name: str, running: RunningServer) -> None:
        new, old = self.new[name], self.old.get(self.replaced.get(name, ""))
        self._watched[name] = {"name": running.name, "url": running.url, "fits": None}
        try:
            if not isinstance(new, CheckedServer):
                raise InputError("Its peak cannot be compared without a check.")
            declared = old if isinstance(old, CheckedServer) else new
            baseline = self._baselines[name] = baseline_of(running, declared, is_deployed=declared is old)
            self.new[name] = baseline.applied_to(new, runs_now=bool(old and old.server == new.server))
            if declared is old:
                self.old[declared.server.name] = baseline.applied_to(declared, runs_now=True)
        except InputError as error:
            self._baselines.pop(name, None)
            self._watched[name]["summary"] = str(error)

    def report(self, name: str) -> dict[str, Any]:
        check, old = self.new[name], self.old.get(self.replaced.get(name, ""))
        load = self._load(check, old)
        check, old = _timed(check, load), old and _timed(old, load)
        report = _identity(check, self.prices) | {"verdict": check.verdict, "summary": check.summary}
        report |= place_fields(check.place)
        if name in self._watched:
            report["peak"] = self._watched[name]
        if isinstance(check, CheckedServer):
            report |= self._answer(check)
        else:
            remedies = remedies_of_rejected(check, self._lookup)
            report |= {"error": check.error, "remedies": [each.to_json(check.server) for each in remedies]}
        if self._has_before:
            speeds = [each for each in map(_speed_of, (old, check)) if each]
            changes = (
                differences(old, check, self.prices, (speeds[0], speeds[1]) if len(speeds) == 2 else None)
                if old
                else []
            )
            report["before"] = old.result.to_json() if isinstance(old, CheckedServer) else None
            report["is_new"] = old is None
            report["changes"] = [each.to_json() for each in changes]
        return report | ({"load": load.to_json() | {"summary": str(load)}} if load and _speed_of(check) else {})

    def _answer(self, check: CheckedServer) -> dict[str, Any]:
        peak, promise, fields = None, None, {}
        if baseline := self._baselines.get(check.server.name):
            peak = baseline.peak_on(check)
            fields["peak"] = self._watched[check.server.name] | peak.to_json(baseline.running)
            if promise := judge_promise(baseline, check):
                fields["peak"]["summary"] += f" {promise.summary}"
            fields["peak"]["promise"] = promise and promise.to_json()
        remedies = remedies_of(check, self.new, peak if peak and check.result.starts and not peak.fits else None)
        if promise and peak and peak.fits:
            remedies += remedies_for_speed(check, promise)
        result = replace(check.result, remedies=tuple(each.remedy for each in remedies))
        return fields | {
            "request": check.request.to_json(),
            "result": result.to_json(),
            "remedies": [each.to_json(check.server) for each in remedies],
        }

    def _load(self, check: ServerCheck, old: ServerCheck | None) -> Load | None:
        """Without a given load, only a change is timed, and both sides get the same usual one."""
        if self._options.load or not (isinstance(check, CheckedServer) and isinstance(old, CheckedServer)):
            return self._options.load
        if check.request == old.request or not (check.result.max_model_len and old.result.max_model_len):
            return None
        share = min(1, min(check.result.max_model_len, old.result.max_model_len) / sum(USUAL_LENGTHS))
        input_len, output_len = (max(1, int(tokens * share)) for tokens in USUAL_LENGTHS)
        return Load(input_len, output_len, max_concurrency=CLIENTS_A_REPLICA * old.request.replicas)


def priced_cards(options: DiffOptions, lookup: Lookup) -> dict[str, float]:
    """By the cards' own names. It also refuses a `gpu` that is not known, before any server is blamed."""
    prices = {}
    for field, name in [("gpu", options.gpu), *(("prices", name) for name in options.prices)]:
        try:
            device = lookup.device(name) if name else None
        except InputError as error:
            raise InputError(str(error), field=field) from error
        if device and name and field == "prices":
            prices[device.name] = options.prices[name]
    return prices


def _timed(check: ServerCheck, load: Load | None) -> ServerCheck:
    if not (load and isinstance(check, CheckedServer)):
        return check
    try:
        return replace(check, result=with_speed(check.checker, check.request, check.result, load))
    except InputError as error:
        warnings = (*check.result.warnings, Notice("load_rejected", str(error)))
        return replace(check, result=replace(check.result, warnings=warnings))


def _speed_of(check: ServerCheck | None) -> Speed | None:
    return check.result.speed if isinstance(check, CheckedServer) else None


def _identity(check: ServerCheck, prices: Mapping[str, float]) -> dict[str, Any]:
    server = check.server
    names = ("name", "engine", "engine_version", "model", "replicas", "pods", "gpus", "gpu", "flags")
    cards, gpu = cards_of(check)
    fields = {name: getattr(server, name) for name in names} | {"settings": dict(server.settings)}
    places = {name: place._asdict() for name, place in server.places.items()}
    return fields | {"cards": cards, "card": gpu, "price_per_hour": price_of(check, prices), "places": places}


def _totals(checks: Mapping[str, ServerCheck], prices: Mapping[str, float]) -> dict[str, Any]:
    cards = Counter[str]()
    for count, gpu in map(cards_of, checks.values()):
        cards[gpu or "GPU"] += count
    costs = [price_of(each, prices) for each in checks.values()]
    cost = None if None in costs or not costs else round(sum(filter(None, costs)), 2)
    return {"cards": dict(cards), "price_per_hour": cost}


def _summary(reports: Sequence[Mapping[str, Any]], removed: Sequence[object]) -> str:
    counts = Counter(map(outcome, reports))
    parts = [f"{counts[each]:,} {words}" for each, words in _OUTCOMES.items() if counts[each]]
    gone = f" {len(removed):,} would be removed." if removed else ""
    if not reports:
        return f"The file starts no server.{gone}"
    return f"{len(reports):,} server{'s' * (len(reports) > 1)}: {', '.join(parts)}.{gone}"
