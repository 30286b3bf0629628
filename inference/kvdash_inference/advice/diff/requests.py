"""A declared server as a check: which model, card and version it is, and what had to be assumed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.capacity.catalogue import model_in_folder
from kvdash_inference.capacity.result import Notice
from kvdash_inference.commands import judging
from kvdash_inference.commands.reading import read_flags
from kvdash_inference.engines.registry import ENGINES, SIZED_ENGINES, USUAL_ENGINE
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.names import cards_named, cards_of_same_model
from kvdash_inference.hardware.units import GIB
from kvdash_inference.manifests.server import DeclaredServer

_IS_A_PLACE = re.compile(r"[/.~$]|\w+://")


def check_request(server: DeclaredServer, options: DiffOptions, lookup: Lookup) -> CheckRequest:
    """On as many cards as its ranks need, even if it asks for fewer. `InputError` says what is not known."""
    if server.error or not (server.engine and server.model):
        raise InputError(server.error or "It could not be read.")
    if server.engine not in SIZED_ENGINES:
        raise InputError(f"kvdash does not know how {ENGINES[server.engine].title} sizes its cache.")
    assumed = list(server.notes)
    version = _version(server, options, assumed)
    hardware = _hardware(server, options, lookup, assumed)
    fields = {
        "model": _model(server, server.model, options, lookup, assumed),
        "engine": server.engine,
        "engine_version": version,
        "hardware": hardware.to_json(),
        "settings": {"tensor_parallel_size": 1, **server.settings},
        "flags": server.flags,
        "replicas": max(1, server.least_replicas),
    }
    return replace(CheckRequest.from_json(fields), assumptions=tuple(assumed))


def stated_version(server: DeclaredServer, options: DiffOptions) -> str | None:
    return server.engine_version or (options.engine_version if server.engine == USUAL_ENGINE.name else None)


def rejected_flags(server: DeclaredServer, version: str | None) -> Iterator[tuple[str, str]]:
    """Each with the reason, which follows the engine's name and version."""
    syntax = ENGINES[server.engine or ""].syntax(version)
    for each in judging.rejections(syntax, server.settings, read_flags(server.flags, syntax)[1]):
        yield syntax.setting_of(each.flag) or each.flag.name, each.message


def newest_with_its_flags(server: DeclaredServer) -> str | None:
    release = ENGINES[server.engine or ""].syntax(None).release
    versions = reversed(release.table.versions) if release else ()
    return next((each for each in versions if not any(rejected_flags(server, each))), None)


def _last_with_its_switches(server: DeclaredServer) -> str | None:
    """A switch that is given a value tells of a release before those of the table."""
    release = ENGINES[server.engine or ""].syntax(None).release
    until = release.classes.took_values_until if release else {}
    versions = (until[name] for name, _ in rejected_flags(server, None) if name in until)
    return next((each for each in versions if not any(rejected_flags(server, each))), None)


def _version(server: DeclaredServer, options: DiffOptions, assumed: list[Notice]) -> str | None:
    """An image that does not tell is taken for the newest release that has all its flags."""
    engine = ENGINES[server.engine or ""]
    if version := stated_version(server, options):
        return version
    version = newest_with_its_flags(server) or _last_with_its_switches(server)
    cause = f"The file does not tell which version of {engine.title} runs"
    way_out = " Give it as --engine-version." if engine is USUAL_ENGINE else ""
    if engine.syntax(None).release and version is None:
        _, rejection = next(rejected_flags(server, None))
        raise InputError(f"{cause}, and none that kvdash knows takes its flags: the newest {rejection}{way_out}")
    answered = f"{engine.label(version)}, the newest that takes its flags" if version else "the newest"
    assumed.append(Notice("version_assumed", f"{cause}. This answer is for {answered}.{way_out}"))
    return version


def _hardware(server: DeclaredServer, options: DiffOptions, lookup: Lookup, assumed: list[Notice]) -> Hardware:
    device = _device(server, options, lookup, assumed)
    if server.asks_for_amd and device.kind != "rocm":
        message = f"It asks for AMD's GPUs, and is checked on {device.name}, which is none. Give its card as --gpu."
        assumed.append(Notice("card_assumed", message))
    count, part = max(server.ranks, server.usable_gpus or 0), server.gpu_part or ""
    if part.endswith(("%", "MiB")):
        amount = float(part.removesuffix("%").removesuffix("MiB"))
        size_gib = device.memory_bytes * amount / 100 / GIB if part.endswith("%") else amount / 1024
        return Hardware(device.name, count, round(size_gib, 3))
    if part and not device.is_slice:
        device = lookup.device(f"{device.name} MIG {part}")
    return Hardware(device.name, count)


def _device(server: DeclaredServer, options: DiffOptions, lookup: Lookup, assumed: list[Notice]) -> Device:
    if not (name := server.gpu or options.gpu):
        raise InputError("The file names no card for it. Give one as --gpu.", field="gpu")
    try:
        return lookup.device(name)
    except InputError as error:
        sizes = sorted((card.device for card in cards_named(server.gpu or "")), key=lambda each: each.memory_bytes)
        if not (sizes or (server.gpu and options.gpu)):
            raise InputError(f"The file selects a card that is not known. {error}", field="gpu") from error
    device, way_out = lookup.device(options.gpu) if options.gpu else None, ""
    # A label such as `A100` leaves only the size open, so --gpu counts only if it is such a card.
    if device is None or (sizes and not set(cards_of_same_model(name)) & set(cards_of_same_model(device.name))):
        device, way_out = sizes[0], " That is the smallest of that name. Give another as --gpu."
    assumed.append(Notice("card_assumed", f"It selects {name}, which is taken to be {device.name}.{way_out}"))
    return device


def _model(server: DeclaredServer, written: str, options: DiffOptions, lookup: Lookup, assumed: list[Notice]) -> str:
    if named := options.models.get(server.name) or options.models.get(written):
        return named
    if not _IS_A_PLACE.match(written) or _is_readable(written, lookup):
        return written
    if found := next(_likely_models(server, written, lookup), None):
        message = f"{written} cannot be read here, and is taken to hold {found}. Give --model if it is another."
        assumed.append(Notice("model_assumed", message))
        return found
    raise InputError(
        f"{written} cannot be read here, and its name is not that of a known model. "
        f"Say which it holds, as in --model {server.name}=Qwen/Qwen3-8B.",
        field="model",
    )


def _likely_models(server: DeclaredServer, written: str, lookup: Lookup) -> Iterator[str]:
    """Another name counts only if the folder's says nothing: `Qwen3-32B-int4` may be served as `qwen3-32b`."""
    last = written.rstrip("/").rpartition("/")[2]
    hints = () if re.search(r"\d[bm]\b", last.lower().replace("_", "-")) else server.model_hints
    # A Hub cache has `owner--name`, a catalogue of images has the model as its tag, and a claim adds `-pvc`.
    for name in (written, re.split("--|:", last)[-1].removesuffix("-pvc"), *hints):
        if found := model_in_folder(name):
            yield found[0]
    yield from (
        name for name in hints if name.count("/") == 1 and not _IS_A_PLACE.match(name) and _is_readable(name, lookup)
    )


def _is_readable(name: str, lookup: Lookup) -> bool:
    with suppress(InputError):
        return "://" not in name and bool(lookup.model(name, None))
    return False
