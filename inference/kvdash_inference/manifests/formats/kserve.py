"""KServe's InferenceService, on its Hugging Face runtime, a runtime of the manifest, or its own containers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.manifests.accelerators import gpu_count
from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.huggingface_server import MODEL_FOLDER, PROGRAM
from kvdash_inference.manifests.kubernetes import PodReader, node_labels
from kvdash_inference.manifests.nodes import Block, Key
from kvdash_inference.manifests.pods import SERVE, Container, Declaration, Pod, PodGroup, Replicas, key_words

_SIZES = {"tensor_parallel_size": "tensorParallelSize", "pipeline_parallel_size": "pipelineParallelSize"}


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    yield Declaration(name_of(resource), resource, partial(_read, resource, bundle))


def replicas_of(spec: Block) -> Replicas:
    """Without a maximum, KServe keeps the minimum, unless that is zero."""
    replicas = Replicas.between(spec, "minReplicas", "maxReplicas")
    return replicas._replace(most=replicas.least) if replicas.least and replicas.most is None else replicas


def _read(resource: Block, bundle: Bundle) -> PodGroup:
    predictor, reader = resource.block("spec", "predictor"), PodReader(bundle, resource)
    model = predictor.block("model") or predictor.block("huggingface")
    if not model:
        pod = reader.pod(predictor)
        sources = (each.environment.get("STORAGE_URI") for each in pod.containers)
        return PodGroup([pod], replicas_of(predictor), model=next(filter(None, sources), ""))
    found = (bundle.find(kind, model.text("runtime"), resource) for kind in ("ServingRuntime", "ClusterServingRuntime"))
    runtime = (next(filter(None, found), None) or Block()).block("spec")
    labels = {**node_labels(runtime), **node_labels(predictor)}
    container = _on_runtime(reader.container(model, predictor), predictor, runtime, reader)
    pods = [Pod([container], labels)]
    if "workerSpec" in predictor:
        pods = _with_workers(pods[0], predictor.block("workerSpec"), reader)
    source = model.text("storageUri") or model.block("storage").text("path")
    return PodGroup(pods, replicas_of(predictor), has_size=True, model=source, model_hints=[name_of(resource)])


def _on_runtime(own: Container, predictor: Block, runtime: Block, reader: PodReader) -> Container:
    """The model's arguments follow the runtime's, and its other fields win."""
    model = predictor.block("model") or predictor.block("huggingface")
    named = f"{model.text('runtime')} {model.block('modelFormat').text('name')}".lower()
    base = Container()
    if containers := runtime.blocks("containers"):
        base = reader.container(containers[0], runtime)
    elif "huggingface" in named or "huggingface" in predictor:
        base = Container(words=[PROGRAM])
    elif engine := next((each for each in ENGINES.values() if each.launcher and each.name in named), None):
        base = Container(words=[engine.launcher.program, *SERVE[1:], MODEL_FOLDER] if engine.launcher else [])
    else:
        own = replace(own, resources={})  # a classic model, or a server of another kind
    return replace(
        own,
        image=own.image or base.image,
        words=own.words if "command" in model else [*base.words, *own.words],
        environment={**base.environment, **own.environment},
        files={**base.files, **own.files},
        resources={**base.resources, **own.resources},
        arguments=Key(model, "args"),
    )


def _with_workers(head: Pod, spec: Block, reader: PodReader) -> list[Pod]:
    """KServe adds workers until the ranks have their GPUs. A pod that names no number has TP's."""
    keys = {flag: Key(spec, key) for flag, key in _SIZES.items()}
    [container] = head.containers
    container = replace(container, words=[*container.words, *key_words(keys)], flag_keys=keys)
    tensor = spec.count("tensorParallelSize", 1)
    ranks = tensor * spec.count("pipelineParallelSize", 1)
    worker = reader.pod(spec)
    head_gpus = gpu_count(container) or tensor
    worker_gpus = sum(gpu_count(each) or 0 for each in worker.containers) or head_gpus
    count = max(0, -((head_gpus - ranks) // max(1, worker_gpus)))
    if not any(map(gpu_count, worker.containers)):
        worker = replace(worker, containers=[Container(resources=container.resources)])
    return [replace(head, containers=[container]), replace(worker, count=count)]
