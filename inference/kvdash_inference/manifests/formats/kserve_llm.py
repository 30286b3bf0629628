"""KServe's LLMInferenceService: a main workload, and one for prefill if it has one."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kvdash_inference.engines.registry import LAUNCHERS
from kvdash_inference.manifests.bundle import Bundle, name_of
from kvdash_inference.manifests.formats.leader_worker_set import leaders_variables
from kvdash_inference.manifests.huggingface_server import MODEL_FOLDER
from kvdash_inference.manifests.kubernetes import PodReader, claimed_gpus
from kvdash_inference.manifests.nodes import Block, CommandLine, Key, extent_of, merged
from kvdash_inference.manifests.pods import SERVE, Declaration, Pod, PodGroup, Replicas, key_words

_MORE_FLAGS = "VLLM_ADDITIONAL_ARGS"
_CLAIM = "serving.kserve.io/exp-dra-device"
_PARALLELISM = {
    "tensor_parallel_size": "tensor",
    "pipeline_parallel_size": "pipeline",
    "data_parallel_size": "data",
    "enable_expert_parallel": "expert",
}


def declarations(resource: Block, bundle: Bundle) -> Iterator[Declaration]:
    spec = resource.block("spec")
    names = (reference.text("name") for reference in spec.blocks("baseRefs"))
    bases = [bundle.find("LLMInferenceServiceConfig", name, resource) for name in names]
    spec = merged([*(base.block("spec") for base in bases if base), spec])
    read = partial(_read, spec, resource, bundle, all(bases))
    yield Declaration(name_of(resource), resource, partial(read, spec))
    if "prefill" in spec:
        prefill = spec.block("prefill")
        yield Declaration(f"{name_of(resource)}-prefill", prefill, partial(read, prefill))


def _read(whole: Block, resource: Block, bundle: Bundle, has_bases: bool, spec: Block) -> PodGroup:
    """`spec` is that of one workload, and `whole` is the service's."""
    model, sizes = whole.block("model"), spec.block("parallelism")
    size = 1
    if "worker" in spec:
        size = max(sizes.count("data", 1) // max(1, sizes.count("dataLocal", 1)), sizes.count("pipeline", 1))
    reader = PodReader(bundle, resource, leaders_variables(size) | {_MORE_FLAGS: ""})
    templates = [(spec.block("template"), 1), (spec.block("worker"), size - 1)]
    pods = [_pod(template, count, whole, spec, reader) for template, count in templates if count]
    replicas = Replicas.of(spec)
    if scaling := spec.block("scaling"):
        replicas = Replicas.between(scaling, "minReplicas", "maxReplicas")
    doubt = "" if has_bases else "Its baseRefs name a config that is not in the manifest. Give that file too."
    hints = [model.text("name")]
    return PodGroup(pods, replicas, has_size=True, model=model.text("uri"), model_hints=hints, error=doubt)


def _pod(template: Block, count: int, whole: Block, spec: Block, reader: PodReader) -> Pod:
    """Unless the container has a command, KServe's preset gives it one."""
    pod = reader.pod(template, count)
    main = next((each for each in template.blocks("containers") if each.text("name") == "main"), Block())
    if "command" in main:
        return pod
    container = reader.container(main, template)
    keys = {flag: Key(spec.block("parallelism"), key) for flag, key in _PARALLELISM.items()}
    more = container.environment[_MORE_FLAGS]
    preset = _preset(f"{whole.text('runtime')} {container.image}")
    features = _feature_words(whole.block("model"), spec) if preset[0] == SERVE[0] else ()
    words = [*preset, *key_words(keys), *features, CommandLine.at(more, extent_of(more)), *container.words]
    arguments = None if more or container.words else Key(main, "args")
    resources = {**_claimed(reader.resource), **container.resources}
    container = replace(container, words=words, flag_keys=keys, arguments=arguments, resources=resources)
    return replace(pod, containers=[container])


def _preset(runtime: str) -> list[str]:
    program = next((each.program for each in LAUNCHERS if each.program in runtime.lower()), SERVE[0])
    return [program, *SERVE[1:], MODEL_FOLDER]


def _feature_words(model: Block, spec: Block) -> Iterator[str]:
    """The flags that KServe makes from fields of its own, and that take memory."""
    if model.block("lora").blocks("adapters"):
        yield "--enable-lora"
    if speculation := spec.block("speculativeDecoding"):
        config = {
            "method": speculation.text("method"),
            "model": speculation.block("speculator", "model").text("uri").removeprefix("hf://"),
            "num_speculative_tokens": speculation.count("numSpeculativeTokens", 0),
        }
        yield from ("--speculative-config", json.dumps({key: value for key, value in config.items() if value}))


def _claimed(resource: Block) -> dict[str, list[str]]:
    """The GPUs that KServe claims for it by dynamic resource allocation."""
    annotations = resource.block("metadata", "annotations")
    return claimed_gpus(annotations.text(f"{_CLAIM}-class"), annotations.text(f"{_CLAIM}-count"))
