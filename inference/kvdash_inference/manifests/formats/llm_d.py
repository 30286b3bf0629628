"""The values of llm-d's model service: a server for each of decode, prefill and encode."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kvdash_inference.manifests.accelerators import names_accelerator
from kvdash_inference.manifests.bundle import Bundle
from kvdash_inference.manifests.formats.leader_worker_set import leaders_variables
from kvdash_inference.manifests.kubernetes import PodReader, node_labels
from kvdash_inference.manifests.nodes import Block, Key, Scalar, extent_of, part_of
from kvdash_inference.manifests.pods import SERVE, Container, Declaration, Pod, PodGroup, Replicas

_ROLES = ("decode", "prefill", "encode")
_OWN_NAME = re.compile(r'"?\{\{ ?\.Values\.modelArtifacts\.name ?\}\}"?')
_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "google": "google.com/tpu", "cpu": "cpu"}


def declarations(values: Block, bundle: Bundle) -> Iterator[Declaration]:
    for name in filter(_ROLES.__contains__, values):
        role = values.block(name)
        if role.is_on("create", default=True) and (role.blocks("containers") or role.count("replicas", 0)):
            yield Declaration(name, role, partial(_read, role, values, bundle))


def _read(role: Block, values: Block, bundle: Bundle) -> PodGroup:
    sizes = role.block("parallelism")
    tensor, workers = sizes.count("tensor", 1), sizes.count("workers", 0)
    data = sizes.count("data", sizes.count("dataLocal", 1) * (workers or 1))
    local = max(1, sizes.count("dataLocal", data // (workers or 1)))
    pods = (workers or data // local) if values.is_on("multinode") else 1
    variables = {"TP_SIZE": sizes.text("tensor") or "1", "DP_SIZE": str(data), "DP_SIZE_LOCAL": str(local)}
    reader = PodReader(bundle, values, leaders_variables(pods) | variables)
    flags = ["--tensor-parallel-size", sizes.text("tensor")] * (tensor > 1)
    flags += ["--data-parallel-size", sizes.text("data") or str(data)] * (data > 1)
    kind = role.block("accelerator").text("type") or values.block("accelerator").text("type") or "nvidia"
    default_gpus = {_RESOURCES.get(kind, "habana.ai/gaudi"): [str(tensor * local)]}
    containers = [
        _container(each, reader.container(each, role), values, flags, default_gpus, sizes)
        for each in role.blocks("containers")
    ]
    types = role.block("acceleratorTypes")
    labels = {types.text("labelKey"): types.texts("labelValues"), **node_labels(role.block("extraConfig"))}
    scaling = role.block("autoscaling")
    replicas = (
        Replicas.between(scaling, "minReplicas", "maxReplicas") if scaling.is_on("enabled") else Replicas.of(role)
    )
    return PodGroup(
        [Pod(containers, labels | dict(node_labels(role)), pods)],
        replicas,
        has_size=True,
        model_hints=[values.block("modelArtifacts").text("name"), values.block("routing").text("modelName")],
        error="" if containers else "Its containers are in other values. Give the output of `helm template`.",
    )


def _container(
    block: Block, given: Container, values: Block, flags: list[str], gpus: dict[str, list[str]], sizes: Block
) -> Container:
    if not any(map(names_accelerator, given.resources)):
        given = replace(given, resources=gpus, image="cpu" if "cpu" in gpus else given.image)
    if block.text("modelCommand") not in ("vllmServe", "imageDefault"):
        return given
    words = [*SERVE, _model(values.block("modelArtifacts")), *flags, *given.words[len(block.texts("command")) :]]
    keys = {"tensor_parallel_size": Key(sizes, "tensor"), "data_parallel_size": Key(sizes, "data")}
    return replace(given, words=words, arguments=Key(block, "args"), flag_keys=keys)


def _model(artifacts: Block) -> str:
    """`pvc+hf://claim/cache/owner/name` is a Hub id, in a cache on that claim. The chart fills in its own `name`."""
    uri, name = artifacts.text("uri"), artifacts.text("name")
    if template := _OWN_NAME.search(uri):
        uri = Scalar.at(uri.replace(template[0], name, 1), extent_of(name))
    return part_of(uri, "/".join(uri.split("/")[-2:])) if uri.startswith("pvc+hf://") else uri
