"""An edit is proposed only once the file has been read again with it, and gave the revised server."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kvdash_inference.errors import InputError
from kvdash_inference.manifests.edits import NoEdit, TextEdit, applied
from kvdash_inference.manifests.nodes import Source
from kvdash_inference.manifests.reading import Manifest, read_manifest
from kvdash_inference.manifests.rewriting import Revision, edits_for
from kvdash_inference.manifests.server import DeclaredServer

MOST_CHARACTERS_REREAD = 24 << 20
"""Remedies that would take more come without edits."""

Revisions = Mapping[str, Revision]
"""One remedy, by the name of each server that it changes."""


class Patch(NamedTuple):
    edits: tuple[TextEdit, ...]
    also_changes: tuple[str, ...] = ()
    """Other servers that draw on the same lines."""


def verified_patches(manifest: Manifest, remedies: Sequence[Revisions]) -> list[Patch | None]:
    """For each remedy. Those of different servers are tried together, in one reading."""
    trial = _Trial(manifest, remedies)
    rounds: dict[int, list[int]] = defaultdict(list)
    next_round: dict[str, int] = defaultdict(int)
    for index in trial.edits:
        number = max(next_round[name] for name in remedies[index])
        next_round |= dict.fromkeys(remedies[index], number + 1)
        rounds[number].append(index)
    for indexes in rounds.values():
        trial.verify(indexes)
    return [trial.patches.get(index) for index in range(len(remedies))]


class _Trial:
    def __init__(self, manifest: Manifest, remedies: Sequence[Revisions]) -> None:
        self._manifest, self._remedies = manifest, remedies
        self._found = {each.server.name: each for each in manifest.found}
        self._room = MOST_CHARACTERS_REREAD
        self.patches: dict[int, Patch] = {}
        self.edits: dict[int, tuple[TextEdit, ...]] = {}
        for index, revisions in enumerate(remedies):
            with suppress(NoEdit):
                made = (edit for name, each in revisions.items() for edit in edits_for(self._found[name], each))
                if edits := tuple(dict.fromkeys(made)):
                    self.edits[index] = edits

    def verify(self, indexes: Sequence[int]) -> None:
        """A batch that fails, or that changes some other server, is halved."""
        if (changed := self._changed_beside(indexes)) is not None and (not changed or len(indexes) == 1):
            users: dict[TextEdit, list[str]] = defaultdict(list)
            for index in indexes:
                for edit in self.edits[index]:
                    users[edit] += self._remedies[index]
            for index in indexes:
                others = dict.fromkeys([*changed, *(name for edit in self.edits[index] for name in users[edit])])
                also = tuple(name for name in others if name not in self._remedies[index])
                self.patches[index] = Patch(self.edits[index], also)
        elif len(indexes) > 1 and self._room > 0:
            self.verify(indexes[: len(indexes) // 2])
            self.verify(indexes[len(indexes) // 2 :])

    def _changed_beside(self, indexes: Sequence[int]) -> list[str] | None:
        """The other servers that these remedies change. None unless each does what it should."""
        try:
            after = self._reread(list(dict.fromkeys(edit for index in indexes for edit in self.edits[index])))
        except (NoEdit, InputError):
            return None
        revisions = {name: each for index in indexes for name, each in self._remedies[index].items()}
        if [each.name for each in after.servers] != list(self._found):
            return None
        changed = []
        for new in after.servers:
            found = self._found[new.name]
            if new.name in revisions and not revisions[new.name].is_made(found.server, new, found):
                return None
            if new.name not in revisions and _essentials(new) != _essentials(found.server):
                changed.append(new.name)
        return changed

    def _reread(self, edits: Sequence[TextEdit]) -> Manifest:
        manifest = self._manifest
        self._room -= sum(len(source.text) for source in manifest.sources)
        if self._room < 0:
            raise NoEdit

        def read_file(path: str) -> Source | None:
            source = manifest.read_file(path) if manifest.read_file else None
            return source and applied(source, edits)

        return read_manifest([applied(source, edits) for source in manifest.sources], read_file)


def _essentials(server: DeclaredServer) -> tuple[object, ...]:
    return server.settings, server.flags, server.gpus, server.gpu, server.engine_version, server.error
