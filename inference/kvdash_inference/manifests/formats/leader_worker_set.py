"""A LeaderWorkerSet: each replica is a leader and its workers."""

from collections.abc import Iterator
from functools import partial

from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.kubernetes import PodReader
from kvdash_inference.manifests.nodes import Block
from kvdash_inference.manifests.pods import Declaration, PodGroup


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    yield Declaration(name_of(resource), resource, partial(_read, resource, bundle))


def leaders_variables(size: int) -> dict[str, str]:
    return {"LWS_GROUP_SIZE": str(size), "LWS_WORKER_INDEX": "0", "LWS_LEADER_ADDRESS": "leader"}


def _read(resource: Block, bundle: Bundle) -> PodGroup:
    group = resource.block("spec", "leaderWorkerTemplate")
    size = group.count("size", 1)
    reader = PodReader(bundle, resource, leaders_variables(size))
    worker = group.block("workerTemplate", "spec")
    if leader := group.block("leaderTemplate", "spec"):
        pods = [reader.pod(leader), reader.pod(worker, size - 1)]
    else:
        pods = [reader.pod(worker, size)]
    return PodGroup(pods, bundle.replicas(resource), has_size=True)
