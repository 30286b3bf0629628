"""A real control plane on loopback: etcd, the API server and the controllers of Deployments.

There is no kubelet. `Kubelet` plays its part, and starts a stand-in server for each pod on an address of loopback.
"""

import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import httpx

from support.programs import program, started, wait_until_ready
from support.project import ROOT
from support.server import wait_until
from support.services import free_port
from support.watched import stand_in, vllm_metrics

NODE = "gpu-1"
_MERGE = {"Content-Type": "application/merge-patch+json"}
_ADDRESSES = (f"127.0.{number // 250 + 1}.{number % 250 + 1}" for number in count())


@dataclass
class ControlPlane:
    url: str
    certificate: str
    admin: httpx.Client
    folder: Path

    def create(self, path, body):
        answer = self.admin.post(path, json=body)
        assert answer.is_success, answer.text
        return answer.json()

    def patch(self, path, body):
        answer = self.admin.patch(path, content=json.dumps(body), headers=_MERGE)
        assert answer.is_success, answer.text

    def namespace(self, name):
        self.create("/api/v1/namespaces", {"metadata": {"name": name}})
        wait_until(lambda: self.admin.get(f"/api/v1/namespaces/{name}/serviceaccounts/default").is_success)
        return name

    def install_chart(self, namespace, *settings):
        """Gives a token of kvdash's service account."""
        values = [f"--set={each}" for each in ("image=kvdash:test", *settings)]
        command = [program("helm"), "install", "kvdash", ROOT / "helm/kvdash", "-n", namespace, *values]
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        done = subprocess.run(
            [*command, "--kubeconfig", self.folder / "kubeconfig"], env=variables, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return self.create(f"/api/v1/namespaces/{namespace}/serviceaccounts/kvdash/token", {"spec": {}})["status"][
            "token"
        ]


@contextmanager
def control_plane(folder):
    etcd_url, peer_url, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    url, token = f"https://127.0.0.1:{port}", secrets.token_hex()
    key, certificate = _self_signed(folder)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "kubeconfig").write_text(json.dumps(_kubeconfig(url, certificate, token)))
    trust = ssl.create_default_context(cafile=certificate)
    with (
        started(
            "etcd",
            folder,
            data_dir=folder / "etcd",
            listen_client_urls=etcd_url,
            advertise_client_urls=etcd_url,
            listen_peer_urls=peer_url,
            initial_advertise_peer_urls=peer_url,
            initial_cluster=f"default={peer_url}",
            unsafe_no_fsync="true",
        ),
        started(
            "kube-apiserver",
            folder,
            etcd_servers=etcd_url,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            secure_port=port,
            tls_cert_file=certificate,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=url,
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.0.0.0/24",
        ) as api_server,
        httpx.Client(base_url=url, verify=trust, headers={"Authorization": f"Bearer {token}"}, timeout=60) as admin,
    ):
        wait_until_ready(api_server, admin, "/readyz")
        with started(
            "kube-controller-manager",
            folder,
            kubeconfig=folder / "kubeconfig",
            controllers="deployment,replicaset,serviceaccount",
            leader_elect="false",
            secure_port=0,
            kube_api_qps=1000,
            kube_api_burst=1000,
        ):
            plane = ControlPlane(url, certificate.read_text(), admin, folder)
            plane.create(
                "/api/v1/nodes", {"metadata": {"name": NODE, "labels": {"nvidia.com/gpu.product": "NVIDIA-L40S"}}}
            )
            yield plane


class Kubelet(ExitStack):
    """For one namespace. Each stand-in is in `servers`, by the name of its pod."""

    def __init__(self, plane, namespace):
        super().__init__()
        self.plane, self.namespace, self.port = plane, namespace, free_port()
        self.servers, self._stops = {}, {}
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        self._deployments = f"/apis/apps/v1/namespaces/{namespace}/deployments"

    def container(self, *arguments, version="0.19.0", **fields):
        return {
            "name": "server",
            "image": f"vllm/vllm-openai:v{version}",
            "args": ["--model", "Qwen/Qwen3-8B", "--port", str(self.port), *arguments],
            "resources": {"limits": {"nvidia.com/gpu": 1}},
            **fields,
        }

    def deploy(self, name, replicas, container=None, *, strategy="RollingUpdate", labels=None):
        template = {
            "metadata": {"labels": {"app": name, **(labels or {})}},
            "spec": {"nodeName": NODE, "containers": [container or self.container()]},
        }
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
        self.plane.create(
            self._deployments, {"metadata": {"name": name}, "spec": spec | {"strategy": {"type": strategy}}}
        )
        wait_until(lambda: len(self.pods(name)) == replicas)

    def change(self, name, **spec):
        """Returns once the controllers have made or deleted a pod."""
        before = self._versions(name)
        self.plane.patch(f"{self._deployments}/{name}", {"spec": spec})
        wait_until(lambda: self._versions(name) != before)

    def roll_out(self, name, container):
        self.change(name, template={"spec": {"containers": [container]}})

    def has_rolled_out(self, name):
        deployment = self.plane.admin.get(f"{self._deployments}/{name}").json()
        counts = {deployment["status"].get(each, 0) for each in ("replicas", "updatedReplicas", "readyReplicas")}
        return counts == {deployment["spec"]["replicas"], len(self.pods(name))} and len(counts) == 1

    def pods(self, name=None):
        return self.plane.admin.get(self._pods, params=name and {"labelSelector": f"app={name}"}).json()["items"]

    def set_status(self, pod, **status):
        self.plane.patch(f"{self._pods}/{pod['metadata']['name']}/status", {"status": status})

    def start_pods(self, **figures):
        """Those that have not started. `figures` are for `vllm_metrics`."""
        for pod in self.pods():
            name, address = pod["metadata"]["name"], next(_ADDRESSES)
            if name not in self.servers and "deletionTimestamp" not in pod["metadata"]:
                self._stops[name] = self.enter_context(ExitStack())
                server = self._stops[name].enter_context(stand_in(vllm_metrics(**figures), (address, self.port)))
                server.answers["/version"] = {"version": pod["spec"]["containers"][0]["image"].rpartition(":v")[2]}
                self.servers[name] = server
                ready = [{"type": "Ready", "status": "True"}]
                self.set_status(pod, phase="Running", podIP=address, podIPs=[{"ip": address}], conditions=ready)

    def stop_server(self, name):
        self._stops.pop(name, ExitStack()).close()

    def remove(self, name):
        self.stop_server(name)
        self.plane.admin.delete(f"{self._pods}/{name}", params={"gracePeriodSeconds": 0})

    def remove_deleted_pods(self):
        for pod in self.pods():
            if "deletionTimestamp" in pod["metadata"]:
                self.remove(pod["metadata"]["name"])

    def _versions(self, name):
        return {pod["metadata"]["resourceVersion"] for pod in self.pods(name)}


def _self_signed(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate


def _kubeconfig(url, certificate, token):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": str(certificate)}}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
