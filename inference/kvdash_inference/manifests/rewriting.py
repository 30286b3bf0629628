"""The edits that would make a server of the file into a revised one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kvdash_inference.capacity.parallel import NODE_DEVICES
from kvdash_inference.commands.flags import Flag
from kvdash_inference.commands.reading import read_flags
from kvdash_inference.commands.syntax import Syntax
from kvdash_inference.hardware.catalogue import find_card
from kvdash_inference.manifests import accelerators, edits
from kvdash_inference.manifests.commands import syntax_of
from kvdash_inference.manifests.edits import NoEdit, TextEdit
from kvdash_inference.manifests.groups import FoundServer
from kvdash_inference.manifests.node_labels import label_value
from kvdash_inference.manifests.nodes import Items, Key, extent_of, part_of
from kvdash_inference.manifests.server import DeclaredServer
from kvdash_inference.manifests.starts import Start
from kvdash_inference.manifests.words import Word, WrittenCommand, WrittenFlag


@dataclass(frozen=True)
class Revision:
    """What a remedy changes of one server."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    """None for one that is left out."""
    flags: str | None = None
    """All those that are no settings, if any of them changes."""
    replicas: int | None = None
    gpus: int | None = None
    gpu: str | None = None
    engine_version: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def settings_for(self, start: Start) -> dict[str, Any]:
        return {**start.container.defaults, **self.settings} if self.settings else {}

    def is_made(self, old: DeclaredServer, new: DeclaredServer, found: FoundServer) -> bool:
        """Whether `new` has these changes, and no others."""
        syntax = syntax_of(found.starts[0])
        wanted = _as_flags(
            {**old.settings, **self.settings_for(found.starts[0])},
            old.flags if self.flags is None else self.flags,
            syntax,
        )
        return (
            (new.error, new.model, _as_flags(new.settings, new.flags, syntax)) == (None, old.model, wanted)
            and (new.usable_gpus is None or new.usable_gpus >= new.ranks)
            and not (self.gpu and new.gpu_part)  # it would still get only that part of the other card
            and new.counted_replicas == (self.replicas or old.counted_replicas)
            and (new.gpu, new.engine_version) == (self.gpu or old.gpu, self.engine_version or old.engine_version)
        )


def _as_flags(settings: Mapping[str, Any], flags: str, syntax: Syntax) -> set[Flag]:
    """A parallel size of 1 is the same whether it is written or not."""
    given = {name: value for name, value in settings.items() if value != 1 or not name.endswith("parallel_size")}
    return {*syntax.flags_of(given), *read_flags(flags, syntax)[1]}


def edits_for(found: FoundServer, revision: Revision) -> tuple[TextEdit, ...]:
    """In the leader's command and in its workers'. Raises `NoEdit` where the file has no place for one."""
    made = [edit for start in found.starts for edit in _command_edits(start, found.server, revision)]
    if revision.replicas:
        # The file may count pods, of which several are one replica.
        written, each = found.group.replicas.written, 1 if found.group.has_size else found.server.pods
        count = str(revision.replicas * (1 if found.group.is_pool else each))
        made.append(edits.replacement(edits.unquoted(extent_of(written)), count, "the replicas"))
    if revision.gpus:
        made += _gpu_edits(found, revision.gpus)
    if revision.gpu:
        if not (value := label_value(found.selection.key, revision.gpu)):
            raise NoEdit
        made.append(edits.replacement(edits.unquoted(extent_of(found.selection.value)), value, "the card"))
    if revision.engine_version:
        for image in (each.image for pod in found.group.pods for each in pod.containers):
            if (old := found.server.engine_version) and old in image:
                new = f"v{revision.engine_version}" if not old[0].isdigit() else revision.engine_version
                made.append(edits.replacement(extent_of(part_of(image, old)), new, "the image's version"))
    return edits.in_order(made)


def _gpu_edits(found: FoundServer, gpus: int) -> Iterator[TextEdit]:
    """The pods stay as many, and each gets an equal share, if one node has so many."""
    containers = [each for pod in found.group.pods if pod.count for each in pod.containers]
    asking = [each for each in containers if accelerators.gpu_count(each)]
    if len(found.group.pods) == 1:
        asking = [found.starts[0].container]
    card = find_card(found.server.gpu or "")
    each_pod, rest = divmod(gpus, found.server.pods)
    if rest or each_pod > (card.device.node_devices if card else NODE_DEVICES):
        raise NoEdit
    for amount in (amount for each in asking for amount in accelerators.gpu_amounts(each)):
        if amount != str(each_pod) and (extent := extent_of(amount)):
            yield edits.replacement(edits.unquoted(extent), str(each_pod), "the GPUs")
    # In a container that asks for a number of GPUs, they are numbered from 0.
    for container in filter(accelerators.gpu_amounts, asking):
        visible = container.environment.get("CUDA_VISIBLE_DEVICES", "")
        if visible.count(",") + 1 < each_pod and (extent := extent_of(visible)):
            numbers = ",".join(map(str, range(each_pod)))
            yield edits.replacement(extent, f'"{numbers}"', "CUDA_VISIBLE_DEVICES")


def _command_edits(start: Start, server: DeclaredServer, revision: Revision) -> Iterator[TextEdit]:
    syntax = syntax_of(start)
    written = WrittenCommand(start, syntax)
    keys: list[tuple[Key, object]] = []
    old_flags = read_flags(server.flags, syntax)[1]
    new_flags = old_flags if revision.flags is None else read_flags(revision.flags, syntax)[1]
    added = [flag for flag in new_flags if flag not in old_flags]
    dropped = {flag.name for flag in old_flags if flag not in new_flags}
    for setting, value in revision.settings_for(start).items():
        flags = written.of_setting(setting)
        new = next(syntax.setting_flags(setting, value), None)
        last = flags[-1] if flags else None
        spelling = syntax.spellings.get(setting)
        is_written = bool(last and last.word.extent)
        if new and new.values and last and last.name == new.name and last.values[0].extent:
            yield edits.replacement(written.origin(last.values[0]).extent, new.values[0], setting)
        elif not is_written and spelling and (key := _key_of(start, spelling.flag)):
            keys.append((key, value))
        else:
            yield from (edit for flag in flags for edit in _removed(flag))
            added += [new] if new else []
    for flag in written.flags:
        is_dropped = flag.name in dropped and syntax.setting_of(Flag(flag.name)) not in revision.settings
        if is_dropped and not flag.word.extent and (key := _key_of(start, flag.name)):
            keys.append((key, None))
        elif is_dropped:
            # An edit shows what it takes out.
            given = Flag(flag.name, tuple(each.text for each in flag.values))
            if syntax.without_secret(given) != given:
                raise NoEdit
            yield from _removed(flag)
    words = [word for flag in added for word in _words_of(flag, syntax)]
    slot = start.container.arguments
    if words and not start.container.takes_flags:
        raise NoEdit
    if words and slot and isinstance(items := slot.block.get(slot.name), Items):
        yield edits.appended_to(items, words)
    elif words and slot:
        keys.append((slot, words))
    elif words:
        yield _added(words, written, start)
    yield from edits.set_keys(keys)


def _words_of(flag: Flag, syntax: Syntax) -> list[str]:
    words = [syntax.spelled(flag.name), *flag.values]
    return ["=".join(words)] if len(words) == 2 else words


def _key_of(start: Start, flag: str | None) -> Key | None:
    if flag is None or start.options is None:
        return start.container.flag_keys.get(flag or "")
    dashed = flag.replace("_", "-")
    uses_dashes = dashed in start.options or (flag not in start.options and any("-" in key for key in start.options))
    return Key(start.options, dashed if uses_dashes else flag)


def _removed(flag: WrittenFlag) -> Iterator[TextEdit]:
    words = [flag.word] if flag.is_joined else [flag.word, *flag.values]
    extents = [extent for word in words if (extent := word.item or word.extent)]
    if len(extents) < len(words):
        raise NoEdit
    if all(word.item for word in words):
        yield from map(edits.removal, extents)
    else:
        yield edits.removal(extents[0]._replace(end=extents[-1].end))


def _added(words: list[str], written: WrittenCommand, start: Start) -> TextEdit:
    """At the end of a list of arguments. In a script, before its last flag, where none can be cut in two."""
    arguments = start.invocation.arguments
    anchor: Word | None = next((flag.word for flag in reversed(written.flags) if flag.word.extent), None)
    model = next((word for word in reversed(written.words) if arguments and word.text == arguments[0]), None)
    last = written.words[-1]
    if (anchor or last).item and (end := extent_of(start.container.words[-1])):
        return edits.appended(end, words)
    if anchor and anchor.extent:
        extent = anchor.extent
        is_quoted = extent.part(-1, len(anchor.text) + 1).text in (f'"{anchor.text}"', f"'{anchor.text}'")
        opening = extent.part(-1, -1) if is_quoted else extent.part(0, 0)
        between = " "
        if not opening.lead.strip():
            is_continued = opening.source.text[: opening.start].endswith(f"\\\n{opening.lead}")
            between = " \\" * is_continued + f"\n{opening.lead}"
        return edits.replacement(opening, "".join(word + between for word in words))
    if not ((word := model or last) and word.extent):
        raise NoEdit
    end_of_word = word.extent.part(len(word.text), len(word.text))
    return edits.replacement(end_of_word, "".join(f" {each}" for each in words))
