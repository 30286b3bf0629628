"""KubeRay: the models of its Ray Serve applications, or a cluster whose head starts an engine."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kvdash_inference.errors import InputError
from kvdash_inference.manifests.accelerators import gpu_count
from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.documents import option_words, read_inner
from kvdash_inference.manifests.formats import ray_application
from kvdash_inference.manifests.kubernetes import PodReader
from kvdash_inference.manifests.nodes import Block, CommandLine, extent_of
from kvdash_inference.manifests.pods import SERVE, Container, Declaration, Pod, PodGroup, Replicas

# Ray takes these out before it starts the engine.
_RAYS_OWN = ("model", "distributed_executor_backend", "disable_log_requests", "disable_log_stats")


class _Served(NamedTuple):
    """A model of `serveConfigV2`."""

    name: str
    role: str
    block: Block
    read: Callable[[Block, PodReader], PodGroup]
    """Given the cluster."""


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    spec, reader = resource.block("spec"), PodReader(bundle, resource)
    cluster = spec.block("rayClusterConfig") or spec.block("rayClusterSpec") or spec
    serve = read_inner(spec.text("serveConfigV2"))
    served = [*_llm_configs(serve), *_own_applications(serve)]
    for name, role, block, read in served:
        name = "-".join(filter(None, (name_of(resource), name if len(served) > 1 else "", role)))
        yield Declaration(name, block, partial(read, cluster, reader))
    if not served:
        yield Declaration(name_of(resource), resource, partial(_cluster, spec, cluster, reader))


def cluster_pods(cluster: Block, reader: PodReader, size: str = "replicas") -> list[Pod]:
    pods = [reader.pod(cluster.block("headGroupSpec", "template", "spec"))]
    for group in cluster.blocks("workerGroupSpecs"):
        count = group.count(size, group.count("replicas", group.count("minReplicas", 0)))
        pods.append(reader.pod(group.block("template", "spec"), count * group.count("numOfHosts", 1)))
    return pods


def _llm_configs(serve: Block) -> Iterator[_Served]:
    for application in serve.blocks("applications"):
        arguments = application.block("args")
        listed = arguments["llm_configs"] if isinstance(arguments.get("llm_configs"), list) else []
        configs = [("", each if isinstance(each, Block) else Block()) for each in listed]
        for role in ("llm", "prefill", "decode"):
            if config := arguments.block(f"{role}_config"):
                configs.append((role.removeprefix("llm"), config))
        for role, config in configs:
            yield _Served(config.block("model_loading_config").text("model_id"), role, config, partial(_model, config))


def _own_applications(serve: Block) -> Iterator[_Served]:
    for application in serve.blocks("applications"):
        if engine := ray_application.engine_of(application):
            yield _Served(application.text("name"), "", application, partial(_application, application, engine))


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
    engine = Container(
        words=[*SERVE, model or loading.text("model_id"), *option_words(given)],
        environment=config.block("runtime_env", "env_vars").text_items(),
        options=options,
    )
    group = _in_pool(engine, config.block("deployment_config"), config.text("accelerator_type"), cluster, reader)
    return replace(group, model_hints=[loading.text("model_id")])


def _application(application: Block, engine: Container, cluster: Block, reader: PodReader) -> PodGroup:
    deployments = application.blocks("deployments")
    named = (each for each in deployments if SERVE[0] in each.text("name").lower())
    deployment = next(named, deployments[0] if deployments else Block())
    card = deployment.block("ray_actor_options").text("accelerator_type")
    return replace(_in_pool(engine, deployment, card, cluster, reader), notes=[ray_application.ASSUMPTION])


def _in_pool(engine: Container, deployment: Block, card: str, cluster: Block, reader: PodReader) -> PodGroup:
    """The engine runs in the cluster's first container with GPUs."""
    scales = cluster.is_on("enableInTreeAutoscaling")
    pods = cluster_pods(cluster, reader, "maxReplicas" if scales else "replicas")
    first, *others = [pod for pod in pods if pod.count and any(map(gpu_count, pod.containers))] or pods[-1:]
    if not first.containers:
        raise InputError("Its Ray cluster has no containers.")
    host = first.containers[0]
    server = replace(
        engine,
        image=host.image,
        environment={**host.environment, **engine.environment},
        folders=host.folders,
        resources=host.resources,
        ignores_other_flags=True,
    )
    labels = {"ray.io/accelerator-type": [card], **first.labels} if card else first.labels
    replicas = Replicas.of(deployment, "num_replicas")
    if scaling := deployment.block("autoscaling_config"):
        replicas = Replicas.between(scaling, "min_replicas", "max_replicas")
    return PodGroup([Pod([server], labels, first.count), *others], replicas, is_pool=True)
