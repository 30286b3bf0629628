"""The three things that kvdash reads from a cluster: pods, the labels of nodes, and ConfigMaps."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec
from kubernetes import client

from kvdash.fleet.discovery.answers import TIMEOUT_S, Shape, connection_errors, read_json, refusal
from kvdash.fleet.discovery.connection import IN_CLUSTER_URL
from kvdash.fleet.models import DiscoverySource
from kvdash_inference.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

Resource = dict[str, Any]

_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
_HINTS = {
    400: "Check the label selector.",
    401: "Its token is missing, wrong or expired.",
    403: "Its token may not list pods there. Grant that, or name the namespaces where it may.",
    404: "Check that the URL is that of the API server.",
}


class ResourceList(msgspec.Struct):
    items: list[Resource] | None


class Cluster:
    """For one round. It is told its address and credentials, so no kubeconfig is ever read."""

    def __init__(self, source: DiscoverySource) -> None:
        self._source = source
        self._api = client.CoreV1Api(client.ApiClient(_configuration(source)))
        self.config_map = cache(self._config_map)

    def close(self) -> None:
        self._api.api_client.close()

    def pods(self) -> list[Resource]:
        lists = [partial(self._api.list_namespaced_pod, name) for name in self._source.namespaces]
        pods: list[Resource] = []
        for list_pods in lists or [partial(self._api.list_pod_for_all_namespaces)]:
            found = _read(partial(list_pods, label_selector=self._source.selector), ResourceList)
            pods += found.items or []
        return pods

    @cached_property
    def node_labels(self) -> dict[str, dict[str, str]]:
        """By the node's name. Without the right to them, a pod's own node selector must tell its card."""
        nodes = _read(partial(self._api.list_node, _headers=_ONLY_METADATA), ResourceList, ResourceList([]))
        return {node["metadata"]["name"]: node["metadata"].get("labels", {}) for node in nodes.items or []}

    def _config_map(self, namespace: str, name: str) -> Resource:
        return _read(partial(self._api.read_namespaced_config_map, name, namespace), Resource, {})


def _read(call: Callable[..., Any], shape: type[Shape], when_denied: Shape | None = None) -> Shape:
    """The client's own models would take far longer to build than the JSON takes to read."""
    with connection_errors():
        try:
            response = call(_preload_content=False, _request_timeout=TIMEOUT_S)
        except client.ApiException as error:
            if not error.status and error.__context__:
                raise error.__context__ from None  # It wraps a failure of TLS.
            if when_denied is not None and error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                return when_denied
            raise refusal(error.status or 0, _HINTS) from error
        return read_json(response, shape, "a Kubernetes API server")


def _configuration(source: DiscoverySource) -> client.Configuration:
    token, certificate = source.token, source.ca_certificate
    if source.url == IN_CLUSTER_URL and not token:
        token, certificate = _service_account("token"), _service_account("ca.crt")
    return client.Configuration(
        host=source.url,
        api_key={"BearerToken": f"Bearer {token}"} if token else {},
        ca_cert_data=certificate or None,
        retries=False,  # and so no redirects
        proxy="",  # as for watched servers, none from the environment
    )


def _service_account(name: str) -> str:
    """Read for each round, since the kubelet renews the token."""
    try:
        return (SERVICE_ACCOUNT / name).read_text().strip()
    except OSError as error:
        raise InputError("kvdash has no service account here. Give the cluster's URL and a token.") from error
