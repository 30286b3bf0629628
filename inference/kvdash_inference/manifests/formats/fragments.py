"""Anything else that holds a container: an unknown kind, another chart's values, or a pasted part."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.formats import compose
from kvdash_inference.manifests.kubernetes import PodReader, node_labels
from kvdash_inference.manifests.nodes import Block, CommandLine, Scalar, extent_of
from kvdash_inference.manifests.pods import Declaration, Pod, PodGroup, Replicas

_CONTAINER_KEYS = ("image", "command", "args", "entrypoint")
_COMPOSE_KEYS = ("entrypoint", "environment", "deploy")
_NOT_STARTED = ("initContainers", "livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "status")


def declarations(document: Block, bundle: Bundle) -> Iterator[Declaration]:
    for key, container, around in _containers(document, "", Block(), set()):
        if any(each in container for each in _COMPOSE_KEYS) or container.text("command"):
            yield from compose.declarations(Block(services=Block({key or "server": container})), bundle)
        else:
            name = "-".join(filter(None, (name_of(document), container.text("name") or key)))
            yield Declaration(name, container, partial(_read, container, around, document, bundle))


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
    # Charts give an image as a mapping, and vLLM's own has the command in it.
    if image := block.block("image"):
        named = Scalar.at(f"{image.text('repository')}:{image.text('tag')}", image.extent)
        container = replace(container, image=named, words=[*image.texts("command"), *container.words])
    labels = {**node_labels(around), **node_labels(block)}
    replicas = Replicas.of(block, "replicaCount" if "replicaCount" in block else "replicas")
    return PodGroup([Pod([container], labels)], replicas, is_fragment=True)
