"""Adds releases to an engine's table: `python -m tools.releases vllm 0.37.0`."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import click

from kvdash_inference.commands.release_table import TABLE_NAME, ReleaseTable
from kvdash_inference.engines.registry import ENGINES
from tools.releases import source
from tools.releases.probe import probe


@click.command()
@click.argument("name", type=click.Choice(list(ENGINES)))
@click.argument("versions", nargs=-1)
@click.option("--fetch", is_flag=True, help="Only download the table's newest release, for the tests.")
def main(name: str, versions: Sequence[str], fetch: bool) -> None:
    """Read each of VERSIONS from its own parser; with none, every release in the table again."""
    path = Path(str(files(f"kvdash_inference.engines.{name}") / TABLE_NAME))
    table = ReleaseTable(path.read_text() if path.exists() else "\n")
    if fetch:
        click.echo(source.fetch(ENGINES[name].package, table.versions[-1]))
        return
    facts = {version: table.facts(version) for version in table.versions}
    for version in versions or table.versions:
        facts[version] = probe(ENGINES[name], version).facts
        path.write_text(ReleaseTable.text_of(facts))
        click.echo(f"{version}: {len(facts[version]):,} facts")
    click.echo(f"Now read `git diff {path}`, and class each new flag and variable in flags.py.")


main()
