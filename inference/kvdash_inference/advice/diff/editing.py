"""A report's remedies as edits to the files, made where the files are."""

from collections.abc import Mapping
from typing import Any

from kvdash_inference.manifests.reading import Manifest
from kvdash_inference.manifests.rewriting import Revision
from kvdash_inference.manifests.server import DeclaredServer
from kvdash_inference.manifests.verifying import Patch, verified_patches


def with_edits(report: Mapping[str, Any], manifest: Manifest) -> dict[str, Any]:
    """A remedy for which the file has no place keeps its line, and has no edits."""
    remedies = [remedy for server in report["servers"] for remedy in server["remedies"]]
    revisions = [{name: Revision(**fields) for name, fields in each["revisions"].items()} for each in remedies]
    patches = zip(verified_patches(manifest, revisions), revisions, strict=True)
    declared = {each.name: each for each in manifest.servers}
    servers = [
        server | {"remedies": [each | _fields(declared[server["name"]], *next(patches)) for each in server["remedies"]]}
        for server in report["servers"]
    ]
    return {**report, "servers": servers, "others": list(manifest.others)}


def _fields(server: DeclaredServer, patch: Patch | None, revisions: Mapping[str, Revision]) -> dict[str, Any]:
    if patch:
        first, edits = patch.edits[0], [each.to_json() for each in patch.edits]
        return {"file": first.file, "line": first.line, "edits": edits, "also_changes": list(patch.also_changes)}
    revision = revisions[server.name]
    parts = {"gpu": revision.gpu, "gpus": revision.gpus, "image": revision.engine_version}
    place = server.place_of(*filter(parts.get, parts), *revision.settings)
    return {"file": place and place.file, "line": place and place.line, "edits": [], "also_changes": []}
