"""The sentences that every form of a report shares."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.manifests.nodes import Place

Json = Mapping[str, Any]

MOST_NAMES = 5


def place(item: Json) -> str:
    """Of a server, a remedy or an edit."""
    return str(Place(item["file"], item["line"])) if item.get("line") else ""


def setup(server: Json) -> str:
    """Such as `Qwen/Qwen3-8B on vLLM 0.19.0, 2 × (4 × L4)`."""
    version = server.get("result", server)["engine_version"]
    engine = f" on {ENGINES[server['engine']].label(version)}" if server["engine"] else ""
    gpus = server["gpus"] if server["gpus"] is not None else server.get("request", {}).get("hardware", {}).get("count")
    cards = f", {gpus:,} × {server['card'] or 'GPU'}" if gpus is not None else ""
    replicas = {None: ", autoscaled", 1: ""}.get(server["replicas"], f", {server['replicas']} replicas")
    return f"{server['model'] or 'A model that was not read'}{engine}{cards}{replicas}"


def is_short(server: Json) -> bool:
    """Whether it starts, and would not carry what it carries now."""
    return outcome(server) != server["verdict"]


def outcome(server: Json) -> str:
    """A promise that the running server has broken already is no fault of the change."""
    verdict: str = server["verdict"]
    peak = server.get("peak", {}) if verdict in ("fits", "clamped") else {}
    if peak.get("fits") is False:
        return "too small"
    promise = peak.get("promise")
    return "too slow" if promise and promise["was_kept"] and promise["kept"] is False else verdict


def warnings(server: Json, said_elsewhere: Container[str] = ()) -> list[Json]:
    """One that only repeats the summary is left out."""
    every = (each for each in server.get("result", {}).get("warnings", ()) if each["message"] not in said_elsewhere)
    return [each for each in every if not server["summary"].endswith(each["message"])]


def common_warnings(report: Json) -> dict[str, str]:
    """Those that several servers have, each as one sentence that names them. No reason for a verdict is one."""
    names: dict[str, list[str]] = {}
    for server in report["servers"]:
        for each in warnings(server):
            if each["level"] in ("warning", "note"):
                names.setdefault(each["message"], []).append(server["name"])
    return {message: f"For {_listed(each)}: {message}" for message, each in names.items() if len(each) > 1}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMES]) + (f" and {len(names) - MOST_NAMES:,} more" if names[MOST_NAMES:] else "")


def changes(server: Json) -> list[str]:
    if server.get("is_new"):
        return ["It is new."]
    return [each["summary"] for each in server.get("changes", ())]


def speed(server: Json) -> str:
    return f"With {server['load']['summary']}: {server['result']['speed']['summary']}" if "load" in server else ""


def remedies_heading(server: Json) -> str:
    is_checked = all(remedy["request"] for remedy in server["remedies"])
    return "Each of these was checked" if is_checked else "It needs at least this"


def steps(remedy: Json) -> Iterator[tuple[str, str]]:
    """Each edit's place, and what to do there."""
    yield from ((place(each), each["summary"]) for each in remedy.get("edits", ()))
    if not remedy.get("edits") and place(remedy):
        yield place(remedy), "kvdash found no exact edit for this" if "edits" in remedy else "change it here"
    if others := remedy.get("also_changes"):
        yield "", f"This also changes {_listed(others)}."


def closing(report: Json) -> Iterator[str]:
    """What concerns the whole file."""
    for server in report["removed"]:
        yield f"Removed: {server['name']} ({setup(server)})."
    before, after = (each and _total(each) for each in map(report["totals"].get, ("before", "after")))
    if before is not None and before != after:
        yield f"Cards in all: {before} → {after}."
    elif len(report["servers"]) > 1 or report["totals"]["after"]["price_per_hour"]:
        yield f"Cards in all: {after}."
    leads = {
        "unwatched": "No peak is known, as no watched server has the name",
        "ignored": "Ignored",
        "others": "Not checked, as they start no known engine",
    }
    yield from (f"{lead}: {_listed(report[key])}." for key, lead in leads.items() if report.get(key))


def _total(totals: Json) -> str:
    cards = ", ".join(f"{count:,} × {gpu}" for gpu, count in totals["cards"].items()) or "none"
    return cards + ("" if totals["price_per_hour"] is None else f", at {totals['price_per_hour']:,.2f} an hour")
