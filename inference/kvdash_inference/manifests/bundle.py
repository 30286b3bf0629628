"""All the documents of a manifest, so that one can refer to another."""

from collections.abc import Callable, Iterable, Iterator, Sized
from posixpath import dirname, join, normpath
from typing import Any

from kvdash_inference.errors import InputError
from kvdash_inference.manifests.nodes import Block, Extent, Scalar, Source, extent_of
from kvdash_inference.manifests.pods import Replicas

ReadFile = Callable[[str], Source | None]
"""Gives a file that the manifest refers to, such as a compose file's `.env`, if it is at hand."""

MOST_DRAWN_VALUES = 2_000_000


class Bundle:
    def __init__(self, documents: Iterable[Any], read_file: ReadFile | None = None) -> None:
        self.documents = [each for document in documents for each in _unlisted(document)]
        self._read_file = read_file
        self._drawn_values = 0
        self._named: dict[tuple[str, str], list[Block]] = {}
        self._scalers: dict[tuple[str, str, str], list[Block]] = {}
        for each in self.documents:
            if isinstance(each, Block):
                self._named.setdefault((each.text("kind"), name_of(each)), []).append(each)
                if target := each.block("spec", "scaleTargetRef"):
                    role = each.block("spec", "subTargetSelector").text("roleName")
                    key = target.text("kind") or "Deployment", target.text("name"), role
                    self._scalers.setdefault(key, []).append(each)

    def find(self, kind: str, name: str, asker: Block) -> Block | None:
        return _beside(asker, self._named.get((kind, name), ()))

    def draw(self, values: Sized) -> None:
        """Many containers may draw on the same values, which takes more work than the file's size tells."""
        self._drawn_values += len(values)
        if self._drawn_values > MOST_DRAWN_VALUES:
            raise InputError(f"The containers draw on more than the limit of {MOST_DRAWN_VALUES:,} values in all.")

    def replicas(self, resource: Block, role: Block | None = None) -> Replicas:
        """Of the resource, or of one of its roles. Those of its autoscaler, if the manifest has one."""
        key = resource.text("kind"), name_of(resource), role.text("name") if role else ""
        scaler = _beside(resource, self._scalers.get(key, ()))
        if scaler is None:
            return Replicas.of(role or resource.block("spec"))
        if scaler.text("kind") == "ScaledObject":
            return Replicas.between(scaler.block("spec"), "minReplicaCount", "maxReplicaCount")
        return Replicas.between(scaler.block("spec"), "minReplicas", "maxReplicas")

    def is_owned(self, resource: Block) -> bool:
        """Whether another resource here made it, as in the output of `kubectl get all`."""
        owners = resource.block("metadata").blocks("ownerReferences")
        return any(self.find(owner.text("kind"), owner.text("name"), resource) for owner in owners)

    def file(self, path: str, beside: object) -> Scalar | None:
        """The text of a file whose path is relative to the one that holds `beside`."""
        extent = extent_of(beside)
        if not (extent and self._read_file):
            return None
        source = self._read_file(normpath(join(dirname(extent.source.name), path)))
        return Scalar.at(source.text, Extent(source, 0, len(source.text))) if source else None


def name_of(resource: Block) -> str:
    metadata = resource.block("metadata")
    return metadata.text("name") or metadata.text("generateName").removesuffix("-")


def namespace_of(resource: Block) -> str:
    return resource.block("metadata").text("namespace")


def _beside(asker: Block, candidates: Iterable[Block]) -> Block | None:
    """The last in the same namespace. One that names none may be in any."""
    namespace = namespace_of(asker)
    near = [each for each in candidates if not namespace or namespace_of(each) in ("", namespace)]
    return near[-1] if near else None


def _unlisted(document: Any) -> Iterator[Any]:
    if isinstance(document, Block) and document.text("kind").endswith("List"):
        yield from document.blocks("items")
    elif isinstance(document, Block) and document.text("kind") == "Template":  # OpenShift's
        yield from document.blocks("objects")
    elif isinstance(document, list) and all(isinstance(each, Block) for each in document):
        yield from document
    else:
        yield document
