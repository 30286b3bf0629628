"""KubeAI: a Model, or the catalog in the values of its chart of models."""

from collections.abc import Iterator
from functools import partial

from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.node_labels import KUBEAI_PROFILE
from kvdash_inference.manifests.nodes import Block, Key, part_of
from kvdash_inference.manifests.pods import SERVE, Container, Declaration, Pod, PodGroup, Replicas


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    if resource.text("apiVersion").startswith("kubeai.org/"):
        yield from _declared(name_of(resource), resource.block("spec"))


def catalog(values: Block, bundle: Bundle) -> Iterator[Declaration]:
    for name in values.block("catalog"):
        if (spec := values.block("catalog", name)).is_on("enabled"):
            yield from _declared(name, spec)


def _declared(name: str, spec: Block) -> Iterator[Declaration]:
    """An entry of the catalog that names no engine turns on one of the chart's own models."""
    if spec.text("engine").lower() in ("", *ENGINES):
        yield Declaration(name, spec, partial(_read, name, spec))


def _read(name: str, spec: Block) -> PodGroup:
    # A profile is named like `nvidia-gpu-l4`, and has one GPU. The number multiplies it.
    written = spec.text("resourceProfile")
    profile, _, count = written.partition(":")
    kind = next((kind for kind in ("cpu", "tpu") if kind in profile), "gpu")
    resource = {"cpu": "cpu", "tpu": "google.com/tpu", "gpu": "nvidia.com/gpu"}[kind]
    url = spec.text("url").partition("?")[0]
    container = Container(
        image=spec.text("image") or ("cpu" if kind == "cpu" else ""),
        words=[*SERVE, *(["/model"] if url else []), *spec.texts("args")],
        environment=spec.block("env").text_items(),
        resources={resource: [part_of(written, count)]} if count else {},
        arguments=Key(spec, "args"),
    )
    replicas = Replicas.between(spec, "minReplicas", "maxReplicas")
    if spec.is_on("autoscalingDisabled"):
        replicas = Replicas.of(spec)
    pod = Pod([container], {KUBEAI_PROFILE: [part_of(written, profile)]} if kind == "gpu" else {})
    return PodGroup([pod], replicas, model=part_of(spec.text("url"), url), model_hints=[name])
