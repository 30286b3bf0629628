"""A manifest of a fleet file: the path of its files, or the servers that were read from them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.diff.server_json import servers_from_json, servers_to_json
from kvdash_inference.advice.request import read_name, read_object, read_short_name
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.files import load_manifest
from kvdash_inference.manifests.server import DeclaredServer

_FIELDS = ("name", "file", "servers", "gpu", "engine_version", "models", "ignore")
_MOST_FILES = 100


@dataclass(frozen=True)
class DeclaredManifest:
    name: str
    servers: list[DeclaredServer]
    options: DiffOptions = field(default_factory=DiffOptions)

    @classmethod
    def from_json(cls, given: object, folder: Path | None) -> "DeclaredManifest":
        """A path is relative to `folder`, which an uploaded file lacks."""
        given = {"file": given} if isinstance(given, str) else given
        fields = read_object(given, "manifest", _FIELDS, '{"file": "deploy/llm.yaml", "gpu": "L4"}')
        options = DiffOptions.from_json(fields)
        if "file" not in fields:
            return cls(read_short_name(fields.get("name")), servers_from_json(fields.get("servers")), options)
        if folder is None:
            message = "A manifest's file can be read only where it is. Run `kvdash audit FILE --import` there."
            raise InputError(message, field="file")
        paths = fields["file"] if isinstance(fields["file"], list) else [fields["file"]]
        names = [read_name(each, "file", "be a path") for each in paths[:_MOST_FILES]]
        if len(paths) > _MOST_FILES or not (servers := load_manifest(names, folder).servers):
            raise InputError(f"file must name up to {_MOST_FILES} files or folders that start a server.", field="file")
        return cls(read_short_name(fields.get("name", Path(names[0]).stem)), servers, options)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **self.options.to_json(), "servers": servers_to_json(self.servers)}
