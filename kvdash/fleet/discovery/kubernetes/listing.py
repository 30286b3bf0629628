"""From a cluster's pods to the servers that they run, each in its service."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from typing import Any

from yarl import URL

from kvdash.fleet.discovery.kubernetes.cluster import Cluster, Resource
from kvdash.fleet.discovery.pods import FoundPod, demand_few
from kvdash.fleet.models import DiscoverySource
from kvdash_inference.advice.diff.server_json import servers_to_json
from kvdash_inference.engines.registry import ENGINES, USUAL_ENGINE
from kvdash_inference.manifests.reading import read_pod
from kvdash_inference.manifests.server import DeclaredServer

_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io"
# These controllers make a new owner for each revision, so a label names the service.
_SERVICE_LABELS = (f"{_LEADER_WORKER_SET}/name", "serving.knative.dev/service")
_REVISION_LABELS = (
    f"{_LEADER_WORKER_SET}/template-revision-hash",
    "pod-template-hash",
    "rollouts-pod-template-hash",
    "controller-revision-hash",
    "pod-hash",  # KubeAI's
)
_FAILURE = re.compile(r"\w*(BackOff|Err|Invalid)\w*")
_PORT_FLAG = re.compile(r"(?:^| )--port[ =](\S+)")


def list_pods(source: DiscoverySource) -> list[FoundPod]:
    """A spec is read once: the ConfigMaps of a running pod may since have changed."""
    known = defaultdict(list)
    for each in source.pods:
        if not each.is_outdated:
            known[each.id].append(each)
    found: list[FoundPod] = []
    with closing(Cluster(source)) as cluster:
        pods = demand_few([pod for pod in cluster.pods() if not _has_ended(pod)])
        for pod in pods:
            servers = known.get(_spec_id(pod)) or _read_spec(pod, source.group_by, cluster)
            found += (_as_it_is_now(each, pod) for each in servers)
    return found


def _has_ended(pod: Resource) -> bool:
    """An evicted pod stays listed beside its replacement. One without a controller gets none."""
    phase = pod["status"].get("phase")
    return phase == "Succeeded" or (phase == "Failed" and "ownerReferences" in pod["metadata"])


def _spec_id(pod: Resource) -> str:
    """Its node and its images are all of a spec that can change."""
    images = [each.get("image") for each in pod["spec"]["containers"]]
    parts = pod["metadata"]["uid"], pod["spec"].get("nodeName"), images
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _read_spec(pod: Resource, group_by: str, cluster: Cluster) -> list[FoundPod]:
    metadata, labels = pod["metadata"], pod["metadata"].get("labels", {})
    revision = next((labels[key] for key in _REVISION_LABELS if key in labels), "")
    blank = FoundPod(
        id=_spec_id(pod),
        name=metadata["name"],
        namespace=metadata["namespace"],
        revision=revision,
        created_s=datetime.fromisoformat(metadata["creationTimestamp"]).timestamp(),
    )
    if labels.get(f"{_LEADER_WORKER_SET}/worker-index", "0") != "0":
        return [blank]  # Its leader reports for it.
    names = set(_config_map_names(pod["spec"])) - {"", "kube-root-ca.crt"}
    config_maps = (cluster.config_map(blank.namespace, name) for name in names)
    # Servers are named after their pod, and so get the name of the service.
    renamed = pod | {"metadata": metadata | {"name": _service_name(metadata, group_by, revision)}}
    node_labels = cluster.node_labels.get(pod["spec"].get("nodeName", ""), {})
    servers = read_pod(renamed, node_labels, [each for each in config_maps if each])
    watchable = list(filter(_has_metrics, servers))
    return [replace(blank, service=each["name"], declared=each) for each in servers_to_json(watchable)] or [blank]


def _has_metrics(server: DeclaredServer) -> bool:
    is_watchable = not server.engine or ENGINES[server.engine].metrics is not None
    return is_watchable and "--headless" not in server.flags.split()


def _service_name(metadata: Resource, group_by: str, revision: str) -> str:
    labels = metadata.get("labels", {})
    if named := next((labels[key] for key in (group_by, *_SERVICE_LABELS) if labels.get(key)), None):
        return named
    owner = next((each for each in metadata.get("ownerReferences", ()) if each.get("controller")), metadata)
    return owner["name"].removesuffix(f"-{revision}")


def _config_map_names(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        for key, value in part.items():
            if key in ("configMap", "configMapRef", "configMapKeyRef") and isinstance(value, dict):
                yield value.get("name", "")
            else:
                yield from _config_map_names(value)
    elif isinstance(part, list):
        for each in part:
            yield from _config_map_names(each)


def _as_it_is_now(found: FoundPod, pod: Resource) -> FoundPod:
    if not found.declared:
        return found
    address = pod["status"].get("podIP")
    url = URL.build(scheme="http", host=address, port=_port(found.declared, pod)) if address else ""
    is_stopping = "deletionTimestamp" in pod["metadata"]
    return replace(found, url=str(url), is_stopping=is_stopping, failure=_failure(pod["status"]))


def _port(declared: dict[str, Any], pod: Resource) -> int:
    """That of its command. Where that cannot be read, the first that the pod declares."""
    flag = _PORT_FLAG.search(declared.get("flags", ""))
    if flag and flag[1].isdecimal() and int(flag[1]) < 2**16:
        return int(flag[1])
    ports = [port["containerPort"] for each in pod["spec"]["containers"] for port in each.get("ports", ())]
    if ports and (flag or "error" in declared):
        return ports[0]
    launcher = ENGINES[declared.get("engine", USUAL_ENGINE.name)].launcher
    assert launcher
    return launcher.port


def _failure(status: Resource) -> str:
    """Only Kubernetes' one word for it: a message may quote the container's output."""
    if status.get("phase") == "Failed":
        return "Failed"
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        reason = container.get("state", {}).get("waiting", {}).get("reason", "")
        if _FAILURE.fullmatch(reason):
            return reason
        if container.get("restartCount") and not container.get("ready"):
            return container.get("lastState", {}).get("terminated", {}).get("reason", "Restarted")
    return ""
