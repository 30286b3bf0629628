"""The GPUs that a container asks for, and those that it can see."""

import re
from collections.abc import Mapping, Sequence

from kvdash_inference.manifests.nodes import CommandLine, Scalar, extent_of, is_whole_number, whole_number
from kvdash_inference.manifests.pods import Container

_GPU = re.compile(r"(nvidia|amd)\.com/(?!gpu-?(mem|cores)|host|roce|rdma|mlnx|priority)[\w.-]+|.*/v?gpu(-number)?")
_OTHER = re.compile(r"google\.com/tpu|habana\.ai/|aws\.amazon\.com/neuron|gpu\.intel\.com/|huawei\.com/|ibm\.com/spyre")
_COUNTS_GPUS = re.compile(r"\$\(nvidia-smi (-L|--list-gpus|--query-gpu=\w+ --format=csv,noheader) ?\| ?wc -l\)")
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def names_accelerator(resource: str) -> bool:
    return bool(_GPU.fullmatch(resource) or _OTHER.match(resource))


def asks_for_accelerators(container: Container) -> bool:
    amounts = (each[0] for name, each in container.resources.items() if names_accelerator(name))
    return bool(container.device_ids) or any(amount != "0" for amount in amounts)


def gpu_amounts(container: Container) -> Sequence[str]:
    """The limit and the request, as they are written."""
    return next((amounts for name, amounts in container.resources.items() if _GPU.fullmatch(name)), ())


def gpu_count(container: Container) -> int | None:
    if amounts := gpu_amounts(container):
        return whole_number(amounts[0], "The number of GPUs")
    return len(container.device_ids) if container.device_ids and "all" not in container.device_ids else None


def with_gpus_counted(script: str, container: Container) -> str:
    """`$(nvidia-smi -L | wc -l)` is the number that the container asks for."""
    if not _COUNTS_GPUS.search(script) or gpu_part(container) or not (count := gpu_count(container)):
        return script
    kind = CommandLine if isinstance(script, CommandLine) else Scalar
    return kind.at(_COUNTS_GPUS.sub(str(count), script), extent_of(script))


def other_accelerator(container: Container) -> str | None:
    """What it runs on, if that is no GPU that kvdash knows."""
    if asks_for_accelerators(container):
        return next((found[0].rstrip("/") for name in container.resources if (found := _OTHER.match(name))), None)
    return "a CPU" if re.search(r"\bcpu\b", container.image) else None


def gpu_part(container: Container) -> str | None:
    """The part of each card that it gets: a MIG profile, or HAMi's `12000 MiB` or `50%`."""
    units = {"nvidia.com/gpumem": " MiB", "nvidia.com/gpumem-percentage": "%"}
    for name, (amount, *_) in container.resources.items():
        if profile := re.fullmatch(r"nvidia\.com/mig-(\dg\.\d+gb)", name):
            return profile[1]
        if name in units and is_whole_number(amount):
            return amount + units[name]
    return None


def visible_cards(container: Container, environment: Mapping[str, str]) -> list[str] | None:
    """In CUDA's order, by the host's numbers where the container has all its cards. None for all."""
    given = None
    if container.device_ids and "all" not in container.device_ids:
        given = list(container.device_ids)
    elif count := gpu_count(container):
        given = list(map(str, range(min(count, 1024))))
    given = given or _listed(environment.get("NVIDIA_VISIBLE_DEVICES", ""))
    chosen = next(filter(None, (_listed(environment.get(name, "")) for name in _VISIBLE)), None)
    if not (given and chosen and all(map(str.isdigit, chosen))):
        return chosen or given
    return [given[int(index)] for index in chosen if int(index) < len(given)]


def _listed(text: str) -> list[str] | None:
    ids = [each.strip() for each in text.strip("\"'").split(",")]
    return ids if all(re.fullmatch(r"[0-9]{1,3}|(GPU|MIG)-[\w/-]{1,80}", each) for each in ids) else None
