"""Reads a manifest's files, a running pod, or pasted YAML."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kvdash_inference.commands.invocations import Invocation
from kvdash_inference.commands.reading import Command, read_invocation
from kvdash_inference.engines.registry import LAUNCHERS, USUAL_ENGINE
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.accelerators import asks_for_accelerators
from kvdash_inference.manifests.bundle import Bundle, ReadFile, namespace_of
from kvdash_inference.manifests.commands import command_of
from kvdash_inference.manifests.documents import option_words, read_documents
from kvdash_inference.manifests.formats import fragments, workloads
from kvdash_inference.manifests.formats.registry import PASSIVE_KINDS, format_of
from kvdash_inference.manifests.groups import FoundServer, find_servers
from kvdash_inference.manifests.nodes import Block, Source, as_node, place_of, printable
from kvdash_inference.manifests.pods import Container, Declaration, Pod, PodGroup
from kvdash_inference.manifests.server import MAX_NAME_CHARACTERS, MAX_SERVERS, DeclaredServer
from kvdash_inference.manifests.sharing import with_sharing

MAX_CHARACTERS = 8 << 20


@dataclass(frozen=True)
class Manifest:
    sources: Sequence[Source]
    read_file: ReadFile | None
    found: Sequence[FoundServer]
    others: Sequence[str]
    """The names of what asks for GPUs, and is known to be no server of these engines."""
    is_empty: bool

    @property
    def servers(self) -> list[DeclaredServer]:
        return [each.server for each in self.found]

    def unless_empty(self) -> "Manifest":
        """A tool that failed before the pipe leaves nothing, and that must not pass for a good file."""
        if self.is_empty:
            raise InputError("The manifest is empty. If a command was to write it, see whether that failed.")
        return self


def read_manifest(sources: Sequence[Source], read_file: ReadFile | None = None) -> Manifest:
    """Raises `InputError` only for a file that cannot be read at all. A server has its own `error`."""
    if sum(len(source.text) for source in sources) > MAX_CHARACTERS:
        raise InputError(f"The manifest is larger than the limit of {MAX_CHARACTERS >> 20} MiB.")
    bundle = Bundle([each for source in sources for each in _documents(source)], read_file)
    found: list[FoundServer] = []
    others, namespaces, is_known = [], [], False
    for document in bundle.documents:
        is_known |= isinstance(document, Block) and bool("kind" in document or format_of(document))
        for name, group, servers in _groups(document, bundle):
            found += servers
            namespaces += [namespace_of(document)] * len(servers)
            containers = (each for pod in group.pods for each in pod.containers)
            others += [_printable(name)] if not servers and any(map(asks_for_accelerators, containers)) else []
            if len(found) > MAX_SERVERS:
                raise InputError(f"The manifest starts more than the limit of {MAX_SERVERS:,} servers.")
    if bundle.documents and not (found or is_known):
        raise InputError(
            "This is neither Kubernetes resources nor a compose file, nor values of a chart that "
            "kvdash knows. For another chart, give the output of `helm template`."
        )
    return Manifest(
        sources, read_file, list(with_sharing(_named_apart(found, namespaces))), others, not bundle.documents
    )


def read_pod(
    pod: Mapping[str, Any], node_labels: Mapping[str, str], config_maps: Sequence[Mapping[str, Any]] = ()
) -> list[DeclaredServer]:
    """The servers of a running pod, from the objects that the API server gives, as in its JSON."""
    resource = as_node({**pod, "kind": "Pod"})
    resource.setdefault("spec", Block())["nodeSelector"] = as_node(dict(node_labels)) or resource.block("spec").get(
        "nodeSelector"
    )
    bundle = Bundle([as_node({**each, "kind": "ConfigMap"}) for each in config_maps])
    found = [each for declared in workloads.declarations(resource, bundle) for each in _read(declared)[2]]
    return [each.server for each in with_sharing(found)]


def commands_in_yaml(text: str, version: str | None) -> list[Command]:
    """A paste may also be a bare list of arguments, or the content of a `--config` file."""
    bundle = Bundle(read_documents(Source("", text)))
    commands, errors = [], []
    for document in bundle.documents:
        found = [each for _, _, servers in _groups(document, bundle) for each in servers]
        if isinstance(document, list):
            group = PodGroup([Pod([Container(words=Block(words=document).texts("words"))])])
            found = list(find_servers("", group))
        elif not found and _is_config_file(document):
            invocation = Invocation(LAUNCHERS[0], list(option_words(document)), {}, is_config_file=True)
            commands.append(read_invocation(invocation, USUAL_ENGINE.syntax(version)))
        for each in found:
            errors += [each.server.error] if each.server.error else []
            commands += [command_of(start, each.group, version) for start in each.starts[:1]]
    if errors and not commands:
        raise InputError(errors[0])
    return commands


def _is_config_file(document: Any) -> bool:
    """A manifest's keys, unlike a config file's, have capitals, or hold containers."""
    if not isinstance(document, Block) or format_of(document) or {"command", "args", "spec"} & document.keys():
        return False
    return bool(document) and all(key == key.lower() for key in document)


def _documents(source: Source) -> list[Any]:
    try:
        return read_documents(source)
    except InputError as error:
        raise InputError(f"{source.name}: {error}" if source.name else str(error)) from None


def _groups(document: Any, bundle: Bundle) -> Iterator[tuple[str, PodGroup, list[FoundServer]]]:
    if not isinstance(document, Block) or document.text("kind") in PASSIVE_KINDS or bundle.is_owned(document):
        return
    try:
        declarations = list((format_of(document) or fragments.declarations)(document, bundle))
    except InputError as error:
        name = document.block("metadata").text("name")
        declarations = [Declaration(name, document, partial(PodGroup, [], error=str(error)))]
    yield from map(_read, declarations)


def _read(declared: Declaration) -> tuple[str, PodGroup, list[FoundServer]]:
    try:
        group = declared.read()
    except InputError as error:
        group = PodGroup([], error=str(error))
    place = place_of(declared.block)
    found = []
    for each in find_servers(declared.name, group):
        places = {"server": place, **each.server.places} if place else each.server.places
        found.append(replace(each, server=replace(each.server, name=_printable(each.server.name), places=places)))
    return declared.name, group, found


def _printable(name: str) -> str:
    return printable(name[:MAX_NAME_CHARACTERS]) or "server"


def _named_apart(found: Sequence[FoundServer], namespaces: Sequence[str]) -> list[FoundServer]:
    """Two of one name get their namespaces before it, and then numbers after it."""
    counts, seen, named = Counter(each.server.name for each in found), Counter[str](), []
    for each, namespace in zip(found, namespaces, strict=True):
        name = each.server.name
        if counts[name] > 1:
            name = _printable(f"{namespace}/{name}") if namespace else name
            seen[name] += 1
            name = f"{name} ({seen[name]})" if seen[name] > 1 else name
        named.append(replace(each, server=replace(each.server, name=name)))
    return named
