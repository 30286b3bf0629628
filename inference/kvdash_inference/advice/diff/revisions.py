"""A remedy as what it changes of the servers that the file declares."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import Remedy
from kvdash_inference.manifests.nodes import Place
from kvdash_inference.manifests.rewriting import Revision
from kvdash_inference.manifests.server import DeclaredServer


class FileRemedy(NamedTuple):
    remedy: Remedy
    revisions: Mapping[str, Revision]

    def to_json(self, server: DeclaredServer) -> dict[str, Any]:
        """With the line of `server` that it changes."""
        own = self.revisions[server.name]
        parts = {"gpu": own.gpu, "gpus": own.gpus, "image": own.engine_version}
        place = server.place_of(*filter(parts.get, parts), *own.settings)
        revisions = {name: each.to_json() for name, each in self.revisions.items()}
        return vars(self.remedy) | place_fields(place) | {"revisions": revisions}


def place_fields(place: Place | None) -> dict[str, Any]:
    return place._asdict() if place else dict.fromkeys(Place._fields)


def in_file(remedy: Remedy, server: DeclaredServer, old: CheckRequest) -> FileRemedy:
    revision = revision_of(server, old, CheckRequest.from_json(remedy.request))
    if revision.gpu and not server.gpu:
        remedy = replace(remedy, cost=f"{remedy.cost} The file selects no card, so add a selector for such nodes.")
    return FileRemedy(remedy, {server.name: revision})


def revision_of(server: DeclaredServer, old: CheckRequest, new: CheckRequest) -> Revision:
    before, after = (
        each.settings.to_json() | {name: size or 1 for name, size in _sizes(each).items()} for each in (old, new)
    )
    settings = {name: after.get(name) for name in {**before, **after} if before.get(name) != after.get(name)}
    # A flag that spells a setting in a way that the version rejects is written anew.
    respelled = (old.syntax.setting_of(flag) for flag in old.flags if flag not in new.flags)
    settings |= {name: after.get(name) for name in respelled if name}
    has_other_count = new.hardware.count != (old.hardware.count if server.usable_gpus is None else server.usable_gpus)
    return Revision(
        settings,
        flags=new.syntax.line(new.flags) if new.flags != old.flags else None,
        replicas=new.replicas if new.replicas != old.replicas else None,
        gpus=new.hardware.count if has_other_count else None,
        gpu=new.hardware.gpu if new.hardware.gpu != old.hardware.gpu else None,
        engine_version=new.engine_version if new.engine_version != old.engine_version else None,
    )


def _sizes(request: CheckRequest) -> dict[str, Any]:
    """A size of 1 is the same whether it is written or not."""
    return {name: size for name, size in request.parallelism.to_settings().items() if name.endswith("_size")}
