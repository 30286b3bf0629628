"""The runtime resource of the production stack's operator, read as its controller reads it."""

from collections.abc import Iterator
from functools import partial

from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.formats.production_stack import connector_words
from kvdash_inference.manifests.kubernetes import PodReader, labels_of_terms
from kvdash_inference.manifests.nodes import Block, Key
from kvdash_inference.manifests.pods import SERVE, Container, Declaration, Pod, PodGroup, Replicas, key_words

_MODEL_KEYS = {"max_model_len": "maxModelLen", "dtype": "dtype", "max_num_seqs": "maxNumSeqs"}
_CONFIG_KEYS = {
    "tensor_parallel_size": "tensorParallelSize",
    "gpu_memory_utilization": "gpuMemoryUtilization",
    "max_loras": "maxLoras",
}
# Each of these is turned off unless it is asked for.
_SWITCHES = {"enable_chunked_prefill": "enableChunkedPrefill", "enable_prefix_caching": "enablePrefixCaching"}


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    yield Declaration(name_of(resource), resource, partial(_read, resource.block("spec"), PodReader(bundle, resource)))


def _read(spec: Block, reader: PodReader) -> PodGroup:
    model, config, deployment = map(spec.block, ("model", "vllmConfig", "deploymentConfig"))
    keys = {flag: Key(model, key) for flag, key in _MODEL_KEYS.items()}
    keys |= {flag: Key(config, key) for flag, key in _CONFIG_KEYS.items()}
    given = {flag: key for flag, key in keys.items() if key.block.text(key.name) not in ("", "0")}
    switches = [f"--{'' if config.is_on(key) else 'no_'}{flag}" for flag, key in _SWITCHES.items()]
    switches += ["--enable-lora"] * model.is_on("enableLoRA")
    flags = [*switches, *key_words(given), *connector_words(spec.block("lmCacheConfig")), *config.texts("extraArgs")]
    resources = deployment.block("resources")
    container = Container(
        image=deployment.block("image").text("name"),
        words=[*SERVE, model.text("modelURL"), *flags],
        environment={"VLLM_USE_V1": str(int(config.is_on("v1"))), **reader.environment(config)[0]},
        resources={resources.text("gpuType") or "nvidia.com/gpu": [resources.text("gpu")]}
        if "gpu" in resources
        else {},
        arguments=Key(config, "extraArgs"),
        flag_keys=keys | {flag: Key(config, key) for flag, key in _SWITCHES.items()},
    )
    replicas = Replicas.of(deployment)
    if (scaling := spec.block("autoscalingConfig")).is_on("enabled"):
        replicas = Replicas.between(scaling, "minReplicas", "maxReplicas")
    labels = labels_of_terms(deployment.blocks("nodeSelectorTerms"))
    return PodGroup([Pod([container], labels)], replicas, has_size=True)
