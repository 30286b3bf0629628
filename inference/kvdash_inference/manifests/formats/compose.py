"""A compose file, with its `.env`, and the scripts and configs that it mounts from beside itself."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from posixpath import basename, join

from kvdash_inference.commands.shell import expand
from kvdash_inference.manifests.bundle import Bundle
from kvdash_inference.manifests.kubernetes import unknown_value
from kvdash_inference.manifests.nodes import Block, CommandLine, Key, Scalar, extent_of, merged, part_of
from kvdash_inference.manifests.pods import Container, Declaration, Pod, PodGroup, Replicas

_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export )?(\w+)[ \t]*=[ \t]*(?:"([^"\n]*)"|'([^'\n]*)'|([^\r\n]*?)(?=[ \t]#|\r?$))""", re.MULTILINE
)
_SCRIPT_OR_CONFIG = re.compile(r"[\w./-]{1,200}\.(?:sh|bash|ya?ml|env)\b")
_MOST_EXTENDS = 8


def declarations(document: Block, bundle: Bundle) -> Iterator[Declaration]:
    services = document.block("services")
    variables = _env_file(bundle.file(".env", document))
    for name in services:
        service = services.block(name)
        yield Declaration(name, service, partial(_read, service, services, variables, bundle))
    if "include" in document:
        doubt = "It includes other compose files. Give the output of `docker compose config` instead."
        yield Declaration("include", document, partial(PodGroup, [], error=doubt))


def _read(service: Block, services: Block, variables: Mapping[str, str], bundle: Bundle) -> PodGroup:
    service, is_whole = _extended(service, services)
    fill = partial(_interpolated, variables=variables)
    environment, missing = _environment(service, variables, bundle)
    words = [fill(word) for key in ("entrypoint", "command") for word in _words(service, key)]
    mounts = dict(_mounts(service, variables))
    count, device_ids = _gpus(service, fill)
    container = Container(
        image=fill(service.text("image")),
        words=words,
        has_program=bool(service.texts("entrypoint")),
        environment=environment,
        outer_variables=variables,
        missing_environment=missing,
        files=dict(_files(words, mounts, service, bundle)),
        folders=mounts,
        resources={"nvidia.com/gpu": [count]} if count else {},
        device_ids=device_ids,
        arguments=None if "command" in service or "entrypoint" in service else Key(service, "command"),
    )
    return PodGroup(
        [Pod([container])],
        Replicas.of(Block(replicas=fill(service.text("scale") or service.block("deploy").text("replicas")) or None)),
        host="compose",
        profiles=frozenset(service.texts("profiles")),
        error="" if is_whole else "It extends a service of another file. Give the output of `docker compose config`.",
    )


def _extended(service: Block, services: Block) -> tuple[Block, bool]:
    chain = [service]
    while "extends" in chain[0] and len(chain) < _MOST_EXTENDS:
        if "file" in chain[0].block("extends"):
            return merged(chain), False
        chain.insert(0, services.block(chain[0].text("extends") or chain[0].block("extends").text("service")))
    return merged(chain), True


def _words(service: Block, key: str) -> list[str]:
    line = service.text(key)
    return [CommandLine.at(line, extent_of(line))] if line else service.texts(key)


def _interpolated(text: str, variables: Mapping[str, str]) -> str:
    """Compose fills in its own variables, and takes `$$` for the `$` that a shell is to see."""
    filled = "$".join(expand(part, variables) for part in text.split("$$"))
    return (CommandLine if isinstance(text, CommandLine) else Scalar).at(filled, extent_of(text))


def _env_file(text: str | None) -> dict[str, str]:
    extent, variables = extent_of(text), {}
    for found in _ASSIGNMENT.finditer(text or ""):
        group = found.lastindex or 0
        variables[found[1]] = Scalar.at(found[group], extent and extent.part(*found.span(group)))
    return dict(variables)


def _environment(service: Block, variables: Mapping[str, str], bundle: Bundle) -> tuple[dict[str, str], str]:
    """Also the name of an `env_file` that is not at hand."""
    environment: dict[str, str] = {}
    missing = ""
    paths = [entry.text("path") for entry in service.blocks("env_file")] or service.texts("env_file")
    for path in paths:
        text = bundle.file(path, service)
        missing = "its env_file" if text is None else missing
        environment |= _env_file(text)
    given = dict(service.block("environment"))
    for entry in service.texts("environment"):
        name, equals, value = entry.partition("=")
        given[name] = part_of(entry, value) if equals else None
    for name, value in given.items():
        is_given = isinstance(value, str)
        environment[name] = _interpolated(value, variables) if is_given else variables.get(name, unknown_value(name))
    return environment, missing


def _mounts(service: Block, variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for volume in service.blocks("volumes"):
        yield volume.text("target").rstrip("/"), expand(volume.text("source"), variables)
    for line in service.texts("volumes"):
        source, target, *_ = (*expand(line, variables).split(":"), "")
        yield target.rstrip("/"), source


def _files(words: list[str], mounts: Mapping[str, str], service: Block, bundle: Bundle) -> Iterator[tuple[str, str]]:
    """Those that its command names, and that come from beside the compose file."""
    for path in dict.fromkeys(_SCRIPT_OR_CONFIG.findall(" ".join(words))):
        inside = join(service.text("working_dir"), path.removeprefix("./"))
        for target, source in mounts.items():
            is_in_folder = inside.startswith(f"{target}/")
            if source.startswith(".") and (is_in_folder or basename(target) == basename(path)):
                text = bundle.file(source + inside.removeprefix(target) if is_in_folder else source, service)
                yield from [(path, text)] if text is not None else []


def _gpus(service: Block, fill: Callable[[str], str]) -> tuple[str, list[str]]:
    """A count, or the cards' ids. Without either, a reservation is of all the host's cards."""
    reserved = service.block("deploy", "resources", "reservations").blocks("devices") + service.blocks("gpus")
    named = [fill(each).partition("=")[2] for each in service.texts("devices") if each.startswith("nvidia.com/gpu=")]
    for device in reserved:
        if (count := fill(device.text("count"))) not in ("", "all", "-1"):
            return count, []
        # Docker joins the ids with commas, so that one item may hold several.
        ids = (each for item in device.texts("device_ids") for each in fill(item).split(","))
        named += [each.rpartition("=")[2].strip() for each in ids] or ["all"]
    has_all = service.text("gpus") or service.text("runtime") == "nvidia" or "/dev/kfd" in str(service.get("devices"))
    if any("$" in each for each in named):
        named = ["all"]  # the shell that runs compose decides which, and how many
    return "", named or ["all"] * bool(has_all)
