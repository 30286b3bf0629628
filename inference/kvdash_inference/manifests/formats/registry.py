"""Which format reads which document."""

from collections.abc import Callable, Iterable, Iterator

from kvdash_inference.manifests.bundle import Bundle
from kvdash_inference.manifests.formats import (
    aibrix,
    chart_values,
    compose,
    kserve,
    kserve_llm,
    kubeai,
    kuberay,
    leader_worker_set,
    llm_d,
    production_stack,
    production_stack_operator,
    workloads,
)
from kvdash_inference.manifests.nodes import Block
from kvdash_inference.manifests.pods import Declaration

Format = Callable[[Block, Bundle], Iterable[Declaration]]

_BY_KIND: dict[str, Format] = {
    **dict.fromkeys(workloads.KINDS, workloads.declarations),
    **dict.fromkeys(("LeaderWorkerSet", "DisaggregatedSet"), leader_worker_set.declarations),
    "VLLMRuntime": production_stack_operator.declarations,
    "InferenceService": kserve.declarations,
    "LLMInferenceService": kserve_llm.declarations,
    "Model": kubeai.declarations,
    **dict.fromkeys(("RayService", "RayCluster", "RayJob"), kuberay.declarations),
    **dict.fromkeys(("StormService", "RoleSet", "RayClusterFleet", "RayClusterReplicaSet"), aibrix.declarations),
}
_BY_TOP_KEY: dict[str, Format] = {
    "servingEngineSpec": production_stack.declarations,
    "modelArtifacts": llm_d.declarations,
    "catalog": kubeai.catalog,
    "services": compose.declarations,
}
# These only describe servers, for other resources to start.
PASSIVE_KINDS = frozenset(
    ("ConfigMap", "Secret", "CustomResourceDefinition", "ServingRuntime", "ClusterServingRuntime")
) | {"LLMInferenceServiceConfig", "PodTemplate", "ControllerRevision"}


def format_of(document: Block) -> Format | None:
    if document.text("kind") == "InferenceService" and not document.block("spec", "predictor"):
        return None  # another project's kind of the same name
    read = _BY_KIND.get(document.text("kind")) if "kind" in document else _by_top_key(document)
    return read or (_inner_declarations if chart_values.holds_values(document) else None)


def _by_top_key(values: Block) -> Format | None:
    return next((read for key, read in _BY_TOP_KEY.items() if values.block(key)), None)


def _inner_declarations(document: Block, bundle: Bundle) -> Iterator[Declaration]:
    for values in chart_values.inner_values(document):
        if read := _by_top_key(values):
            yield from read(values, bundle)
