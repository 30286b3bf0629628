"""AIBrix: a StormService has a server for each role, and a fleet has copies of a Ray cluster."""

from collections.abc import Iterator
from functools import partial

from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.formats.kuberay import cluster_pods
from kvdash_inference.manifests.kubernetes import PodReader
from kvdash_inference.manifests.nodes import Block
from kvdash_inference.manifests.pods import Declaration, PodGroup, Replicas


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    spec = resource.block("spec", "template", "spec") or resource.block("spec")
    if "headGroupSpec" in spec:
        yield Declaration(name_of(resource), resource, partial(_fleet, resource, spec, bundle))
    for role in spec.blocks("roles"):
        name = f"{name_of(resource)}-{role.text('name')}"
        yield Declaration(name, role, partial(_role, resource, role, bundle))


def _fleet(resource: Block, cluster: Block, bundle: Bundle) -> PodGroup:
    return PodGroup(cluster_pods(cluster, PodReader(bundle, resource)), bundle.replicas(resource), has_size=True)


def _role(resource: Block, role: Block, bundle: Bundle) -> PodGroup:
    size = role.count("podGroupSize", 1)
    reader = PodReader(bundle, resource, {"POD_GROUP_SIZE": str(size), "POD_GROUP_INDEX": "0"})
    template = role.block("template")
    sets, each = bundle.replicas(resource), bundle.replicas(resource, role)
    most = None if sets.most is None or each.most is None else sets.most * each.most
    return PodGroup(
        [reader.pod(template.block("spec"), size)],
        Replicas(sets.least * each.least, most, each.written),
        has_size="podGroupSize" in role,
        model_hints=[template.block("metadata", "labels").text("model.aibrix.ai/name")],
    )
