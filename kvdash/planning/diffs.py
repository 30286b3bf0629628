"""A diff on the server, which knows profiles, prices and what runs now. Nothing of it is stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kvdash.planning.models import StoredManifest
from kvdash.profiles.lookup import StoredLookup
from kvdash_inference.advice.diff.editing import with_edits
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.report import diff
from kvdash_inference.advice.diff.running import PromisedTraffic, RunningServer
from kvdash_inference.advice.diff.server_json import servers_from_json
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.files import manifest_of
from kvdash_inference.manifests.reading import Manifest
from kvdash_inference.manifests.server import DeclaredServer

RunningSource = Callable[[set[str]], Mapping[str, RunningServer]]
"""Given names in lower case, it gives those of them that run."""

PromiseSource = Callable[[set[str]], Mapping[str, PromisedTraffic]]

_running_sources: list[RunningSource] = []
_promise_sources: list[PromiseSource] = []


def running_source(source: RunningSource) -> RunningSource:
    """Registers one. Apps above this one know what runs. Of two with one name, the later wins."""
    _running_sources.append(source)
    return source


def promise_source(source: PromiseSource) -> PromiseSource:
    """Registers one, which gives what was promised of those that run."""
    _promise_sources.append(source)
    return source


def read_given(given: object, field: str) -> Manifest | list[DeclaredServer]:
    """A file's text, several by their names, or the servers that `kvdash diff` has read already."""
    if isinstance(given, list):
        return servers_from_json(given, field)
    files = {"": given} if isinstance(given, str | bytes) else given
    if not (isinstance(files, Mapping) and all(isinstance(text, str | bytes) for text in files.values())):
        raise InputError(f"{field} must be a manifest's text, or an object of files by their names.", field=field)
    try:
        manifest = manifest_of(files)
        return manifest.unless_empty() if field == "manifest" else manifest
    except InputError as error:
        raise InputError(str(error), field=field) from error


def servers_of(read: Manifest | list[DeclaredServer]) -> list[DeclaredServer]:
    return read.servers if isinstance(read, Manifest) else read


def answer_diff(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` are the API's. A stored manifest to start from lends the options that are not given."""
    options, before = DiffOptions.from_json(fields), None
    if name := fields.get("from_stored"):
        if fields.get("from") is not None:
            raise InputError("Give the old manifest or a stored one, not both.", field="from_stored")
        if (stored := StoredManifest.objects.filter(name__iexact=str(name)[:200]).first()) is None:
            raise InputError(f"No stored manifest is named {name!r:.64}.", field="from_stored")
        options, before = DiffOptions.from_json(stored.options | options.to_json()), stored.declared_servers()
    elif fields.get("from") is not None:
        before = servers_of(read_given(fields["from"], "from"))
    read = read_given(fields.get("manifest"), "manifest")
    report = report_on(servers_of(read), before, options)
    return with_edits(report, read) if isinstance(read, Manifest) else report


def report_on(
    servers: Sequence[DeclaredServer], before: Sequence[DeclaredServer] | None, options: DiffOptions
) -> dict[str, Any]:
    lookup = StoredLookup()
    prices = {each.name: each.price_per_hour for each in lookup.profiles.values() if each.price_per_hour is not None}
    names = {each.name.lower() for each in (*servers, *(before or ()))}
    running = {name: each for source in _running_sources for name, each in source(names).items()}
    promised = {name: each for source in _promise_sources for name, each in source(set(running)).items()}
    running = {name: replace(each, promised=promised.get(name)) for name, each in running.items()}
    options = replace(options, prices={**prices, **options.prices})
    return diff(servers, before, options, lookup, lambda name: running.get(name.lower()))
