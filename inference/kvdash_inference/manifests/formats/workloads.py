"""Kubernetes' own workloads, and others that hold one template of a pod."""

from collections.abc import Iterator
from functools import partial

from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.kubernetes import PodReader
from kvdash_inference.manifests.nodes import Block
from kvdash_inference.manifests.pods import Declaration, PodGroup, Replicas

_TEMPLATE = ("spec", "template")
KINDS = {
    "Pod": (),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"), _TEMPLATE),
    **dict.fromkeys(("Rollout", "DeploymentConfig", "Service"), _TEMPLATE),  # Argo, OpenShift, Knative
}
_GROUP_SIZE = "leaderworkerset.sigs.k8s.io/size"
_MODEL_SOURCE = "internal.serving.kserve.io/storage-initializer-sourceuri"
_MODEL_LABELS = ("ai.gke.io/model", "model.aibrix.ai/name")


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    template = resource.block(*KINDS[resource.text("kind")])
    if template.block("spec").blocks("containers"):
        yield Declaration(name_of(resource), resource, partial(_read, resource, template, bundle))


def _read(resource: Block, template: Block, bundle: Bundle) -> PodGroup:
    kind, metadata = resource.text("kind"), template.block("metadata")
    # A running pod has these two annotations from its controller.
    annotations = metadata.block("annotations")
    pod = PodReader(bundle, resource).pod(template.block("spec"), annotations.count(_GROUP_SIZE, 1))
    return PodGroup(
        [pod],
        Replicas(1, None) if kind in ("DaemonSet", "Service") else bundle.replicas(resource),
        has_size=_GROUP_SIZE in annotations,
        runs_once=kind.endswith("Job"),
        model=annotations.text(_MODEL_SOURCE),
        model_hints=[metadata.block("labels").text(key) for key in _MODEL_LABELS],
    )
