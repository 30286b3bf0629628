"""A report as a comment on a pull request."""

import re
from collections.abc import Container, Iterator

from kvdash_inference.advice.diff import wording
from kvdash_inference.advice.diff.wording import Json

MAX_CHARACTERS = 60_000
"""GitHub takes a comment of 65,536."""

_MARKS = {"fits": "✅", "clamped": "⚠️", "too small": "⚠️", "too slow": "⚠️", "refused": "❌", "unknown": "❓"}
# Markup, and what would become a link, an emoji, a formula or a mention.
_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$!#]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d)\.")


def as_markdown(report: Json) -> str:
    """Those with trouble come first, so that they are not what a long report loses."""
    servers = sorted(report["servers"], key=lambda server: wording.outcome(server) == "fits")
    head = [f"### kvdash: {_text(report['summary'])}", *map(_text, wording.closing(report))]
    rows = [_row(server) for server in servers]
    table = "\n".join(["| Server | Verdict | Set-up |", "|---|---|---|", *_within(rows, MAX_CHARACTERS // 2)])
    parts = [*_within(head, MAX_CHARACTERS // 8), *([table] if rows else [])]
    common = wording.common_warnings(report)
    details = [text for server in servers if (text := "\n".join(_details(server, common)))]
    details += (f"> {_text(sentence)}" for sentence in common.values())
    return "\n\n".join([*parts, *_within(details, MAX_CHARACTERS - sum(map(len, parts)))]) + "\n"


def _within(parts: list[str], room: int) -> Iterator[str]:
    for index, part in enumerate(parts):
        if (room := room - len(part) - 2) < 0:
            yield f"\n{len(parts) - index:,} more are left out for length. `--json` has all of them."
            return
        yield part


def _row(server: Json) -> str:
    outcome = wording.outcome(server)
    return f"| {_text(server['name'])} | {_MARKS[outcome]} {outcome} | {_text(wording.setup(server))} |"


def _details(server: Json, common: Container[str]) -> Iterator[str]:
    warnings = [each["message"] for each in wording.warnings(server, common) if each["level"] != "note"]
    facts = [*warnings, *wording.changes(server), wording.speed(server), server.get("peak", {}).get("summary")]
    if server["verdict"] == "fits" and not any(facts):
        return
    yield f"#### {_text(server['name'])}\n"
    yield _text(server["summary"]) + (f" ({_text(where)})" if (where := wording.place(server)) else "")
    yield ""
    yield from (f"- {_text(fact)}" for fact in facts if fact)
    if server["remedies"]:
        yield f"\n{wording.remedies_heading(server)}:\n"
    for remedy in server["remedies"]:
        yield f"1. {_text(remedy['summary'])} {_text(remedy['cost'])}"
        yield from (f"   - {_text(': '.join(filter(None, step)))}" for step in wording.steps(remedy))


def _text(text: str) -> str:
    escaped = _SPECIAL.sub(lambda found: f"\\{found[0]}", " ".join(text.split()))
    return escaped.replace("@", "@\N{ZERO WIDTH SPACE}")
