"""`kvdash diff`: what a rollout of this manifest will do."""

import gc
import json
import sys
from collections.abc import Sequence
from typing import Any, TextIO

import click

from kvdash.cli._diff_report import junit_xml, write_diff
from kvdash.cli._settings import load_options
from kvdash_inference.advice.diff import wording
from kvdash_inference.advice.diff.editing import with_edits
from kvdash_inference.advice.diff.markdown import as_markdown
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.report import diff
from kvdash_inference.advice.diff.server_json import servers_to_json
from kvdash_inference.advice.lookup import BatchLookup
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.files import STANDARD_INPUT, load_manifest
from kvdash_inference.manifests.reading import Manifest

_REPORT = click.File("w", encoding="utf-8")


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--from", "old_files", multiple=True, metavar="OLD", help="What is deployed now. Repeat it.")
@click.option("--gpu", metavar="NAME", help="The card, where the file names none.")
@click.option("--engine-version", metavar="V", help="The engine's version, where an image's tag is none.")
@click.option("--model", "models", multiple=True, metavar="NAME=MODEL", help="What a server or a folder holds.")
@click.option("--ignore", multiple=True, metavar="NAME", help="A server to leave out. Repeat it.")
@click.option("--price", "prices", multiple=True, metavar="GPU=PRICE", help="Of one card for an hour. Repeat it.")
@click.option("--url", metavar="URL", help="A running kvdash, with KVDASH_TOKEN set: use its peaks and profiles.")
@click.option("--from-stored", metavar="NAME", help="With --url: what is deployed now is this stored manifest.")
@click.option("--store", metavar="NAME", help="With --url: then store FILE under this name, for audits.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@click.option("--junit", type=_REPORT, help="Also write JUnit XML to this file; - prints it instead.")
@click.option("--markdown", type=_REPORT, help="Also write Markdown to this file; - prints it instead.")
@load_options
def command(
    files: Sequence[str],
    old_files: Sequence[str],
    url: str | None,
    from_stored: str | None,
    store: str | None,
    as_json: bool,
    junit: TextIO | None,
    markdown: TextIO | None,
    **given: Any,
) -> None:
    """Check every server that FILE starts, and say what changes from OLD.

    FILE holds Kubernetes resources, a chart's values or a compose file. It may be a folder, or - for
    standard input. Exits with 1 if a server is refused, else 4 if one is unknown, else 3 if one would
    not carry its peak, else 0. Exits with 2 on bad input.
    """
    printed = [report for report in (junit, markdown) if report and report.name in ("-", "<stdout>")]
    if len(printed) + as_json > 1 or [*files, *old_files].count(STANDARD_INPUT) > 1:
        raise InputError("Only one report can be printed, and only one file can be standard input.")
    if ((from_stored or store) and not url) or (from_stored and old_files):
        raise InputError("--from-stored and --store need --url, and --from-stored takes the place of --from.")
    options = DiffOptions.from_json(given | {"prices": ";".join(given["prices"])})
    # Reading makes many small objects and hardly a cycle, so frequent collections only cost time.
    gc.set_threshold(50_000)
    piped = sys.stdin.buffer
    manifest = load_manifest(files, piped=piped).unless_empty()
    old = load_manifest(old_files, piped=piped) if old_files else None
    if url:
        report = _ask(url, manifest, old, options, from_stored, store)
    else:
        report = diff(manifest.servers, old.servers if old else None, options, BatchLookup())
    report = with_edits(report, manifest)
    for file, written in ((junit, junit_xml), (markdown, as_markdown)):
        if file:
            file.write(written(report))
    if as_json:
        click.echo(json.dumps(report, indent=2))
    elif not printed:
        write_diff(report)
    is_short = any(map(wording.is_short, report["servers"]))
    sys.exit({"refused": 1, "unknown": 4}.get(report["verdict"], 3 if is_short else 0))


def _ask(
    url: str, manifest: Manifest, old: Manifest | None, options: DiffOptions, from_stored: str | None, store: str | None
) -> dict[str, Any]:
    """The files are read here, so that their secrets go nowhere."""
    from kvdash.cli._remote import call

    body = options.to_json() | {"manifest": servers_to_json(manifest.servers)}
    before = {"from": servers_to_json(old.servers)} if old else {"from_stored": from_stored}
    report = call(url, "POST", "/diffs", body | before)
    if store:
        kept = {name: value for name, value in body.items() if name not in ("prices", "load")}
        call(url, "POST", "/manifests", kept | {"name": store})
    return report
