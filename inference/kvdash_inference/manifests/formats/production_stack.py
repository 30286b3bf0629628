"""The values of vLLM's production stack, read as its chart's templates read them."""

import json
from collections.abc import Iterator
from functools import partial

from kvdash_inference.capacity.result import Notice
from kvdash_inference.manifests.bundle import Bundle
from kvdash_inference.manifests.kubernetes import PodReader, labels_of_terms, node_labels, resources_of
from kvdash_inference.manifests.nodes import Block, Key, Scalar, extent_of, place_of
from kvdash_inference.manifests.pods import SERVE, Container, Declaration, Pod, PodGroup, Replicas, key_words

_CONFIG_KEYS = {
    "max_model_len": "maxModelLen",
    "dtype": "dtype",
    "tensor_parallel_size": "tensorParallelSize",
    "max_num_seqs": "maxNumSeqs",
    "gpu_memory_utilization": "gpuMemoryUtilization",
    "max_loras": "maxLoras",
    "enable_chunked_prefill": "enableChunkedPrefill",
    "enable_prefix_caching": "enablePrefixCaching",
}
_SHARES = {"nvidia.com/gpumem": "requestGPUMem", "nvidia.com/gpumem-percentage": "requestGPUMemPercentage"}
_MISPLACED = ("extraArgs", "pipelineParallelSize", *_CONFIG_KEYS.values())


def declarations(values: Block, bundle: Bundle) -> Iterator[Declaration]:
    engine = values.block("servingEngineSpec")
    for spec in engine.blocks("modelSpec") if engine.is_on("enableEngine", default=True) else ():
        if spec.is_on("enabled", default=True):
            yield Declaration(spec.text("name"), spec, partial(_read, spec, engine, PodReader(bundle, values)))


def _read(spec: Block, engine: Block, reader: PodReader) -> PodGroup:
    is_ray = "raySpec" in spec and spec.block("raySpec").is_on("enabled", default=True)
    names = _CONFIG_KEYS | ({"pipeline_parallel_size": "pipelineParallelSize"} if is_ray else {})
    config = spec.block("vllmConfig")
    keys = {flag: Key(config, key) for flag, key in names.items()} | {"enable_lora": Key(spec, "enableLoRA")}
    tag = spec.text("tag")
    container = Container(
        image=Scalar.at(f"{spec.text('repository')}:{tag}", extent_of(tag)),
        words=[*SERVE, spec.text("modelURL"), *_flags(spec, keys, is_ray), *config.texts("extraArgs")],
        environment=engine.block("configs").text_items() | _environment(spec, reader),
        resources=_resources(spec.block("raySpec", "headNode") if is_ray else spec),
        arguments=Key(config, "extraArgs"),
        flag_keys=keys,
        # With any vllmConfig at all, the chart turns prefix caching off unless it is asked for.
        defaults={} if config else {"enable_prefix_caching": True},
    )
    labels = labels_of_terms(spec.blocks("nodeSelectorTerms")) | dict(node_labels(spec))
    notes = list(_unread_keys(spec, is_ray))
    if is_ray:
        workers = Pod([Container(resources=_resources(spec))], labels, spec.count("replicaCount", 1))
        return PodGroup([Pod([container], labels), workers], has_size=True, notes=notes)
    replicas = Replicas.of(spec, "replicaCount")
    if spec.block("keda").is_on("enabled"):
        replicas = Replicas.between(spec.block("keda"), "minReplicaCount", "maxReplicaCount")
    return PodGroup([Pod([container], labels)], replicas, has_size=True, notes=notes)


def _flags(spec: Block, keys: dict[str, Key], is_ray: bool) -> Iterator[str]:
    config = spec.block("vllmConfig")
    yield from (word for word in key_words(keys) if word != "--no-enable-lora")
    if config and not is_ray and not config.is_on("enablePrefixCaching"):
        yield "--no-enable-prefix-caching"
    yield from connector_words(spec.block("lmcacheConfig"))


def connector_words(lmcache: Block) -> list[str]:
    connector = {"kv_connector": "LMCacheConnectorV1", "kv_role": lmcache.text("kvRole") or "kv_both"}
    return ["--kv-transfer-config", json.dumps(connector)] if lmcache.is_on("enabled") else []


def _environment(spec: Block, reader: PodReader) -> dict[str, str]:
    variables, _ = reader.environment(spec)
    if spec.block("vllmConfig").text("v0") == "1":
        variables["VLLM_USE_V1"] = "0"
    if visible := spec.block("lmcacheConfig").text("cudaVisibleDevices"):
        variables["CUDA_VISIBLE_DEVICES"] = visible
    return variables


def _resources(spec: Block) -> dict[str, list[str]]:
    if given := spec.block("resources"):
        return resources_of(given)
    names = {spec.text("requestGPUType") or "nvidia.com/gpu": "requestGPU", **_SHARES}
    return {resource: [spec.text(key)] for resource, key in names.items() if spec.text(key)}


def _unread_keys(spec: Block, is_ray: bool) -> Iterator[Notice]:
    """Helm passes over a key that no template reads, and says nothing."""
    unread = {key: (spec[key], "outside vllmConfig") for key in _MISPLACED if key in spec}
    if not is_ray and (size := spec.block("vllmConfig").text("pipelineParallelSize")):
        unread["pipelineParallelSize"] = size, "without a raySpec"
    for key, (value, where) in unread.items():
        message = f"The chart does not read {key} {where} ({place_of(value, spec)}), so it has no effect."
        yield Notice("value_not_read", message)
