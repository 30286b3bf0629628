"""A diff's report as text for a terminal, and as JUnit XML."""

from collections.abc import Container, Iterator
from xml.etree.ElementTree import Element, SubElement

import click

from kvdash.cli._text import VERDICT_COLOURS, write_warnings, write_wrapped
from kvdash_inference.advice.diff import wording
from kvdash_inference.advice.diff.wording import Json
from kvdash_inference.capacity.result import Notice


def write_diff(report: Json) -> None:
    common = wording.common_warnings(report)
    for server in report["servers"]:
        _write_server(server, common)
        click.echo()
    for sentence in common.values():
        write_wrapped("! ", sentence)
    for sentence in wording.closing(report):
        write_wrapped("", sentence)
    click.secho(report["summary"], bold=True)


def _write_server(server: Json, common: Container[str]) -> None:
    outcome = wording.outcome(server)
    verdict = click.style(outcome, fg=VERDICT_COLOURS.get(outcome, "yellow"), bold=True)
    click.echo(f"{verdict}  {click.style(server['name'], bold=True)}  {wording.place(server)}".rstrip())
    for sentence in filter(None, (wording.setup(server), server["summary"], server.get("peak", {}).get("summary"))):
        write_wrapped("  ", sentence)
    write_warnings(Notice(**each) for each in wording.warnings(server, common))
    for sentence in filter(None, (*wording.changes(server), wording.speed(server))):
        write_wrapped("  ~ ", sentence)
    if server["remedies"]:
        click.echo(f"  {wording.remedies_heading(server)}:")
    for number, remedy in enumerate(server["remedies"], start=1):
        write_wrapped(f"  {number}. ", f"{remedy['summary']} {remedy['cost']}")
        for step in wording.steps(remedy):
            click.secho(f"     {': '.join(filter(None, step))}", fg="cyan")


def junit_xml(report: Json) -> str:
    from kvdash.audits.declared.junit import as_document  # only a pipeline that asks for it waits for it

    root = Element("testsuites", name="kvdash diff")
    suite = SubElement(root, "testsuite", name="kvdash diff")
    for server in report["servers"]:
        place = {name: str(server[name]) for name in ("file", "line") if server[name]}
        case = SubElement(suite, "testcase", place, classname="kvdash diff", name=server["name"])
        outcome, text = wording.outcome(server), "\n".join(filter(None, _described(server)))
        if outcome in ("fits", "clamped"):
            SubElement(case, "system-out").text = text
        else:
            message = server["peak"]["summary"] if wording.is_short(server) else server["summary"]
            SubElement(case, "error" if outcome == "unknown" else "failure", type=outcome, message=message).text = text
    for name in report["ignored"]:
        SubElement(SubElement(suite, "testcase", classname="kvdash diff", name=name), "skipped", message="Ignored.")
    return as_document(root)


def _described(server: Json) -> Iterator[str | None]:
    yield from (wording.setup(server), server["summary"], server.get("peak", {}).get("summary"))
    yield from (each["message"] for each in wording.warnings(server))
    yield from (*wording.changes(server), wording.speed(server))
    for remedy in server["remedies"]:
        yield f"- {remedy['summary']}"
        yield from (f"  {': '.join(filter(None, step))}" for step in wording.steps(remedy))
