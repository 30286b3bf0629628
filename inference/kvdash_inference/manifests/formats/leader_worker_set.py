"""A LeaderWorkerSet: each replica is a leader and its workers. A DisaggregatedSet has one for each role."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.kubernetes import PodReader
from kvdash_inference.manifests.nodes import Block
from kvdash_inference.manifests.pods import Declaration, PodGroup, Replicas


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    spec, reader = resource.block("spec"), PodReader(bundle, resource)
    for role in spec.blocks("roles"):
        own = role.block("spec") or role
        yield Declaration(
            f"{name_of(resource)}-{role.text('name')}", role, partial(_read, own, Replicas.of(own), reader)
        )
    if "roles" not in spec:
        yield Declaration(name_of(resource), resource, partial(_read, spec, bundle.replicas(resource), reader))


def leaders_variables(size: int) -> dict[str, str]:
    return {"LWS_GROUP_SIZE": str(size), "LWS_WORKER_INDEX": "0", "LWS_LEADER_ADDRESS": "leader"}


def _read(spec: Block, replicas: Replicas, reader: PodReader) -> PodGroup:
    group = spec.block("leaderWorkerTemplate")
    size = group.count("size", 1)
    reader = replace(reader, injected=leaders_variables(size))
    worker = group.block("workerTemplate", "spec")
    if leader := group.block("leaderTemplate", "spec"):
        pods = [reader.pod(leader), reader.pod(worker, size - 1)]
    else:
        pods = [reader.pod(worker, size)]
    return PodGroup(pods, replicas, has_size=True)
