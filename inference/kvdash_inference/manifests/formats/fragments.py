"""Anything else that holds a container: an unknown kind, another chart's values, or a pasted part."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from kvdash_inference.capacity.result import Notice
from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.formats import compose
from kvdash_inference.manifests.kubernetes import PodReader, node_labels
from kvdash_inference.manifests.node_labels import PRODUCT
from kvdash_inference.manifests.nodes import Block, CommandLine, Scalar, extent_of, printable
from kvdash_inference.manifests.pods import Declaration, Pod, PodGroup, Replicas

_CONTAINER_KEYS = ("image", "command", "args", "entrypoint")
_COMPOSE_KEYS = ("entrypoint", "environment", "deploy")
_NOT_STARTED = ("initContainers", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "status")


def declarations(document: Block, bundle: Bundle) -> Iterator[Declaration]:
    containers = list(_containers(document, "", Block(), set()))
    if "kind" in document and not containers and _describes_a_server(document.block("spec")):
        error = f"kvdash does not read the kind {_kind(document)}. Give the Deployment that it makes instead."
        yield Declaration(name_of(document), document, partial(PodGroup, [], error=error))
    for key, container, around in containers:
        if any(each in container for each in _COMPOSE_KEYS) or container.text("command"):
            yield from compose.declarations(Block(services=Block({key or "server": container})), bundle)
        else:
            name = "-".join(filter(None, (name_of(document), container.text("name") or key)))
            yield Declaration(name, container, partial(_read, container, around, document, bundle))


def _kind(document: Block) -> str:
    return printable(document.text("kind")[:64])


def _describes_a_server(spec: Block) -> bool:
    """It has a model, and says how or on what that is to run."""
    keys = " ".join(key.lower() for block in (spec, *map(spec.block, spec)) for key in block)
    return "model" in keys and bool(re.search(r"engine|runtime|backend\b|gpu|accelerator", keys))


def _containers(node: Any, key: str, around: Block, seen: set[int]) -> Iterator[tuple[str, Block, Block]]:
    """Each once, however often an alias repeats it."""
    if id(node) in seen or key in _NOT_STARTED:
        return
    seen.add(id(node))
    if isinstance(node, list):
        for item in node:
            yield from _containers(item, key, around, seen)
    elif isinstance(node, Block):
        if any(node.texts(each) for each in _CONTAINER_KEYS) or node.block("image").text("repository"):
            yield key, node, around
        for inner, value in node.items():
            if inner != "image" and not isinstance(value, str | None):
                yield from _containers(value, inner, node, seen)


def _read(block: Block, around: Block, document: Block, bundle: Bundle) -> PodGroup:
    # Without a name it may be a compose service, whose command follows the entry point.
    container = PodReader(bundle, document).container(block, around)
    container = replace(container, has_program=container.has_program and bool(container.name))
    if line := block.text("args"):
        container = replace(container, words=[*container.words[:-1], CommandLine.at(line, extent_of(line))])
    # Charts give an image as a mapping, and vLLM's own has the command in it, and its cards in `gpuModels`.
    if image := block.block("image"):
        named = Scalar.at(f"{image.text('repository')}:{image.text('tag')}", image.extent)
        container = replace(container, image=named, words=[*image.texts("command"), *container.words])
    labels = {PRODUCT: block.texts("gpuModels"), **node_labels(around), **node_labels(block)}
    replicas = Replicas.of(block, "replicaCount" if "replicaCount" in block else "replicas")
    if "kind" not in document:
        return PodGroup([Pod([container], labels)], replicas)
    message = f"kvdash does not know the kind {_kind(document)}, and takes this container to start as it is written."
    return PodGroup(
        [Pod([container], labels)], replicas, may_have_workers=True, notes=[Notice("kind_unknown", message)]
    )
