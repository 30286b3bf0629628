"""KubeRay: the models of a Ray Serve LLM application, or a cluster whose head starts an engine."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kvdash_inference.errors import InputError
from kvdash_inference.manifests.accelerators import gpu_count
from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.documents import option_words, read_inner
from kvdash_inference.manifests.kubernetes import PodReader
from kvdash_inference.manifests.nodes import Block, CommandLine, extent_of
from kvdash_inference.manifests.pods import SERVE, Declaration, Pod, PodGroup, Replicas

# Ray takes these out before it starts the engine.
_RAYS_OWN = ("model", "distributed_executor_backend", "disable_log_requests", "disable_log_stats")


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    spec, reader = resource.block("spec"), PodReader(bundle, resource)
    cluster = spec.block("rayClusterConfig") or spec.block("rayClusterSpec") or spec
    configs = list(_llm_configs(read_inner(spec.text("serveConfigV2"))))
    for role, config in configs:
        name = config.block("model_loading_config").text("model_id") if len(configs) > 1 else ""
        name = "-".join(filter(None, (name_of(resource), name, role)))
        yield Declaration(name, config, partial(_model, config, cluster, reader))
    if not configs:
        yield Declaration(name_of(resource), resource, partial(_cluster, spec, cluster, reader))


def cluster_pods(cluster: Block, reader: PodReader, size: str = "replicas") -> list[Pod]:
    pods = [reader.pod(cluster.block("headGroupSpec", "template", "spec"))]
    for group in cluster.blocks("workerGroupSpecs"):
        count = group.count(size, group.count("replicas", group.count("minReplicas", 0)))
        pods.append(reader.pod(group.block("template", "spec"), count * group.count("numOfHosts", 1)))
    return pods


def _llm_configs(serve: Block) -> Iterator[tuple[str, Block]]:
    for application in serve.blocks("applications"):
        arguments = application.block("args")
        configs = arguments.get("llm_configs")
        for config in configs if isinstance(configs, list) else ():
            yield "", config if isinstance(config, Block) else Block()
        for role in ("llm", "prefill", "decode"):
            if config := arguments.block(f"{role}_config"):
                yield role.removeprefix("llm"), config


def _cluster(spec: Block, cluster: Block, reader: PodReader) -> PodGroup:
    head, *workers = cluster_pods(cluster, reader)
    if (entrypoint := spec.text("entrypoint")) and head.containers:
        job = replace(head.containers[0], words=[CommandLine.at(entrypoint, extent_of(entrypoint))])
        head = replace(head, containers=[job])
    return PodGroup([head, *workers], has_size=True, runs_once=bool(entrypoint))


def _model(config: Block, cluster: Block, reader: PodReader) -> PodGroup:
    loading = config.block("model_loading_config")
    if not loading:
        raise InputError("Its model is described in another file. Write that into serveConfigV2.")
    model = loading.text("model_source") or loading.block("model_source").text("bucket_uri")
    options = config.block("engine_kwargs")
    given = Block({key: value for key, value in options.items() if key not in _RAYS_OWN})
    scales = cluster.is_on("enableInTreeAutoscaling")
    pods = cluster_pods(cluster, reader, "maxReplicas" if scales else "replicas")
    with_gpus = [pod for pod in pods if pod.count and any(map(gpu_count, pod.containers))] or pods[-1:]
    first = with_gpus[0]
    if not first.containers:
        raise InputError("Its Ray cluster has no containers.")
    server = replace(
        first.containers[0],
        words=[*SERVE, model or loading.text("model_id"), *option_words(given)],
        environment={**first.containers[0].environment, **config.block("runtime_env", "env_vars").text_items()},
        options=options,
        ignores_other_flags=True,
    )
    card = config.text("accelerator_type")
    labels = {"ray.io/accelerator-type": [card], **first.labels} if card else first.labels
    deployment = config.block("deployment_config")
    replicas = Replicas.of(deployment, "num_replicas")
    if scaling := deployment.block("autoscaling_config"):
        replicas = Replicas.between(scaling, "min_replicas", "max_replicas")
    leader = Pod([server], labels, first.count)
    return PodGroup([leader, *with_gpus[1:]], replicas, is_pool=True, model_hints=[loading.text("model_id")])
