"""`kvdash audit`: a declared fleet against its policy, for a pipeline."""

import json
import sys
from pathlib import Path
from typing import BinaryIO, TextIO

import click

from kvdash.audits.declared.document import MAX_BYTES
from kvdash.audits.declared.fleet_file import FleetFile, read_fleet_file
from kvdash.audits.declared.junit import junit_xml
from kvdash.audits.declared.offline import AuditResult, FileLookup, audit_file
from kvdash.audits.rules.finding import COULD_NOT_LOOK, SEVERITIES, TITLES, is_at_least
from kvdash.audits.rules.target import Target
from kvdash.cli._django import start_django
from kvdash.cli._text import write_remedy, write_wrapped
from kvdash_inference.advice.command_lines import serve_command
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import Remedy
from kvdash_inference.errors import InputError

COLOURS = {"info": "blue", "warning": "yellow", "critical": "red"}
MOST_TARGETS_EXPLAINED = 50


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES),
    default="info",
    help="The least severity that fails.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--junit", type=click.File("w", encoding="utf-8"), help="Also write JUnit XML to this file.")
@click.option("--import", "importing", is_flag=True, help="Store the file's profiles and audits instead.")
@click.option(
    "--export",
    "exporting",
    is_flag=True,
    help="Print the stored profiles and audits as such a file.",
)
def command(
    file: BinaryIO | None,
    fail_on: str,
    as_json: bool,
    junit: TextIO | None,
    importing: bool,
    exporting: bool,
) -> None:
    """Audit the fleet that FILE declares. No server is needed.

    Exits with 0 if nothing is found, 1 on a finding, 2 on bad input, and 3 if nothing
    is found but a target could not be checked.
    """
    modes = importing, exporting, bool(as_json or junit)
    if exporting == bool(file) or sum(modes) > 1:
        raise InputError("Use one of: kvdash audit FILE [OPTIONS], kvdash audit FILE --import, kvdash audit --export")
    if file is None:
        return _export()
    folder = Path(getattr(file, "name", "")).parent
    fleet = read_fleet_file(file.read(MAX_BYTES + 1), folder)
    if importing:
        return _import(fleet)
    if not any(audit.pairs or (audit.manifests and fleet.manifests) for audit in fleet.audits):
        cause = "The file has no pairs, so there is nothing to check without a server"
        raise InputError(f"{cause}. List some as `pairs:`, or name a manifest under `manifests:`.")
    lookup = FileLookup(fleet, folder)
    reports = list(audit_file(fleet, lookup))
    if junit:
        junit.write(junit_xml(reports, fail_on))
    if as_json:
        click.echo(json.dumps({"audits": [report.to_json() for report in reports]}))
    else:
        for report in reports:
            _write(report, lookup)
    sys.exit(_exit_code(reports, fail_on))


def _exit_code(reports: list[AuditResult], fail_on: str) -> int:
    outcomes = [outcome for report in reports for outcome in report.outcomes]
    findings = (found for outcome in outcomes for found in outcome.findings)
    faults = (found for found in findings if found.kind != COULD_NOT_LOOK)
    if any(is_at_least(found.severity, fail_on) for found in faults):
        return 1
    return 0 if all(outcome.was_seen for outcome in outcomes) else 3


def _write(report: AuditResult, lookup: FileLookup) -> None:
    troubled = [outcome for outcome in report.outcomes if outcome.findings]
    for index, outcome in enumerate(troubled):
        explained: list[Remedy] = []
        for found in outcome.findings:
            severity = click.style(found.severity, fg=COLOURS[found.severity], bold=True)
            click.echo(f"{severity}  {outcome.target.name}: {TITLES[found.kind]}")
            if index < MOST_TARGETS_EXPLAINED:
                write_wrapped("  ", found.message)
                unexplained = [each for each in found.remedies if each not in explained]
                for number, remedy in enumerate(unexplained, 1):
                    command = _new_command(outcome.target, remedy, lookup)
                    write_remedy(number, remedy.summary, command, gain=remedy.gain, cost=remedy.cost)
                explained += found.remedies
                click.echo()
    if len(troubled) > MOST_TARGETS_EXPLAINED:
        click.echo("--json and --junit explain every finding.")
    skipped = ""
    if report.skipped:
        skipped = f" Skipped, since only a running kvdash sees them: {'; '.join(report.skipped)}."
    noun = "pairs" if all(each.target.kind == "pair" for each in report.outcomes) else "targets"
    counts = f"{len(troubled):,} of {len(report.outcomes):,} {noun} have findings."
    click.secho(f"{report.audit.name}: {report.status}. {counts}{skipped}", bold=True)


def _new_command(target: Target, remedy: Remedy, lookup: FileLookup) -> str:
    """Empty if the target's own stays as it is, as for more replicas."""
    new = CheckRequest.from_json(remedy.request)
    if not target.read_setup:  # a manifest's server that cannot start
        return serve_command(new, source=lookup.source(new.model))
    old = target.read_setup().request
    if old.settings.max_model_len is None and new.replicas != old.replicas:
        old = old.with_settings(max_model_len=new.settings.max_model_len)  # A remedy spells it out.
    before, after = (serve_command(each, source=lookup.source(each.model)) for each in (old, new))
    return after if after != before else ""


def _import(fleet: FleetFile) -> None:
    start_django()
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.audits.services.transfer import describe, import_fleet

    changes = import_fleet(COMMAND_LINE, fleet)
    click.echo("\n".join([describe(fleet), *changes]))


def _export() -> None:
    start_django()
    from kvdash.audits.services.transfer import export_fleet

    click.echo(export_fleet().encode(), nl=False)
