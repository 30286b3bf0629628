"""A report's remedies as edits to the files, made where the files are."""

from collections.abc import Mapping
from typing import Any

from kvdash_inference.manifests.reading import Manifest
from kvdash_inference.manifests.rewriting import Revision
from kvdash_inference.manifests.verifying import Patch, verified_patches


def with_edits(report: Mapping[str, Any], manifest: Manifest) -> dict[str, Any]:
    """A remedy for which the file has no place keeps its line, and has no edits."""
    remedies = [remedy for server in report["servers"] for remedy in server["remedies"]]
    revisions = [{name: Revision(**fields) for name, fields in each["revisions"].items()} for each in remedies]
    patches = iter(verified_patches(manifest, revisions))
    servers = [
        server | {"remedies": [each | _fields(next(patches)) for each in server["remedies"]]}
        for server in report["servers"]
    ]
    return {**report, "servers": servers, "others": list(manifest.others)}


def _fields(patch: Patch | None) -> dict[str, Any]:
    if patch is None:
        return {"edits": [], "also_changes": []}
    first, edits = patch.edits[0], [each.to_json() for each in patch.edits]
    return {"file": first.file, "line": first.line, "edits": edits, "also_changes": list(patch.also_changes)}
