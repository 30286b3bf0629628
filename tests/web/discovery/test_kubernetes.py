"""What is found in a real API server."""

import base64

import pytest
from django.core import serializers

from kvdash.accounts.models import Activity
from kvdash.fleet.discovery import pods
from kvdash.fleet.discovery.kubernetes import cluster
from kvdash.fleet.models import DiscoverySource, WatchedServer
from support.checks import ask
from support.kubernetes import NODE
from support.services import free_port

pytestmark = pytest.mark.xdist_group("discovery")


def test_the_pods_of_a_deployment_are_one_server(kubelet, add_cluster, viewer):
    kubelet.deploy("chat", 3, labels={"tier": "live"})
    kubelet.deploy("trial", 1)
    kubelet.deploy("cache", 1, {"name": "redis", "image": "redis:7"}, labels={"tier": "live"})
    training = kubelet.container(image="trainer", command=["./run.sh"], args=[])
    kubelet.deploy("training", 1, training, labels={"tier": "live"})
    kubelet.deploy("workers", 1, kubelet.container("--headless"), labels={"tier": "live"})
    follow = add_cluster(selector="tier in (live)")
    assert {name: each["state"] for name, each in follow().items()} == {"chat": "starting"}

    kubelet.start_pods(running=2, blocks=1000)
    kubelet.stop_server(kubelet.pods("training")[0]["metadata"]["name"])
    chat = follow()["chat"]
    assert (chat["state"], chat["occupancy"]["running"], len(chat["pods"])) == ("online", 6, 3)
    assert (chat["capacity"]["pods"], chat["capacity"]["kv_tokens"]) == (3, 48_000)
    assert "3 with a server, and 3 without" in viewer.get(DiscoverySource.objects.get().get_absolute_url()).text
    assert 'kvdash_requests_running{kind="server",name="chat"} 6' in viewer.get("/metrics").text


def test_a_pods_spec_and_node_give_its_check(plane, kubelet, add_cluster, admin_api):
    variables = {"metadata": {"name": "tuning"}, "data": {"LENGTH": "16384"}}
    plane.create(f"/api/v1/namespaces/{kubelet.namespace}/configmaps", variables)
    flags = "--max-model-len", "$(LENGTH)", "--max-num-batched-tokens", "32768"
    kubelet.deploy("chat", 2, kubelet.container(*flags, envFrom=[{"configMapRef": {"name": "tuning"}}]))
    settings = {"max_model_len": 16384, "max_num_batched_tokens": 32768}
    blocks = ask("Qwen/Qwen3-8B", "L40S", engine="vllm", version="0.19.0", **settings).num_blocks
    kubelet.start_pods(blocks=blocks)

    compared = admin_api.get(f"/api/v1/watched-servers/{add_cluster()()['chat']['id']}/comparison").json()
    assert (compared["predicted"], compared["agrees"]) == (blocks, True)
    request = compared["request"]
    assert (request["hardware"]["gpu"], request["engine_version"], request["replicas"]) == ("L40S", "0.19.0", 2)
    assert settings.items() <= request["settings"].items()


def test_no_secret_of_a_pod_is_stored(kubelet, add_cluster):
    variables = [{"name": "HF_TOKEN", "value": "hf_s3cret"}, {"name": "KEY", "value": "s3cret-key"}]
    flags = "--api-key", "$(KEY)", "--hf-token=s3cret", "--unheard-of", "s3cret", "--tokenizer", "https://a:s3cret@b/c"
    kubelet.deploy("chat", 1, kubelet.container(*flags, env=variables))
    script = {"command": ["sh", "-c", "curl -u me:s3cret x; ./start.sh s3cret"], "args": [], "env": variables}
    kubelet.deploy("scripted", 1, kubelet.container(**script, ports=[{"containerPort": kubelet.port}]))
    kubelet.start_pods()
    crash = {"waiting": {"reason": "CrashLoopBackOff", "message": "s3cret"}}
    status = {"name": "server", "image": "a", "imageID": "", "ready": False, "restartCount": 1, "state": crash}
    kubelet.set_status(kubelet.pods("chat")[0], containerStatuses=[status])

    servers = add_cluster()()
    assert {name: each["state"] for name, each in servers.items()} == {"chat": "online", "scripted": "online"}
    rows = [*DiscoverySource.objects.all(), *WatchedServer.objects.all(), *Activity.objects.all()]
    assert "s3cret" not in serializers.serialize("json", rows)


def test_a_label_can_group_pods_and_workers_count_with_their_leader(plane, kubelet, add_cluster):
    kubelet.deploy("blue", 1, labels={"service": "chat"})
    kubelet.deploy("green", 1, labels={"service": "chat"})
    for index in "01":
        labels = {"leaderworkerset.sigs.k8s.io/name": "large", "leaderworkerset.sigs.k8s.io/worker-index": index}
        spec = {"nodeName": NODE, "containers": [kubelet.container()]}
        pod = {"metadata": {"name": f"large-0-{index}", "labels": labels}, "spec": spec}
        plane.create(f"/api/v1/namespaces/{kubelet.namespace}/pods", pod)
    assert {name: len(each["pods"]) for name, each in add_cluster(group_by="service")().items()} == {
        "chat": 2,
        "large": 1,
    }


def test_a_name_that_is_taken_gets_its_namespace(kubelet, add_cluster):
    WatchedServer.objects.create(name="Chat", url=f"http://127.0.0.1:{free_port()}")
    kubelet.deploy("chat", 1)
    assert add_cluster()().keys() == {"Chat", f"{kubelet.namespace}/chat"}


def test_a_discovered_server_takes_a_name_and_a_key_but_no_url(kubelet, add_cluster, admin_api):
    kubelet.deploy("chat", 1)
    kubelet.start_pods()
    follow = add_cluster()
    path = f"/api/v1/watched-servers/{follow()['chat']['id']}"
    assert admin_api.put(path, {"name": "ours", "url": "http://127.0.0.1:1"}).status_code == 422
    assert "would find it again" in admin_api.delete(path).text
    assert admin_api.put(path, {"name": "ours", "api_key": "key"}).status_code == 200
    assert follow().keys() == {"ours"}
    [server] = kubelet.servers.values()
    assert server.asked[-1] == ("/v1/models", "Bearer key")


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ({"token": "expired"}, "It answers 401. Its token"),
        ({"ca_certificate": ""}, "TLS failed: self-signed certificate"),
        ({"selector": "a in b"}, "It answers 400. Check the label selector."),
    ],
    ids=["token", "certificate", "selector"],
)
def test_a_mistake_is_named(add_cluster, wrong, problem):
    assert add_cluster(**wrong)() == {}
    assert DiscoverySource.objects.get().problem.startswith(problem)


def test_too_many_pods_are_refused(kubelet, add_cluster, monkeypatch):
    monkeypatch.setattr(pods, "MAX_PODS", 1)
    kubelet.deploy("chat", 2)
    assert add_cluster()() == {}
    assert "It lists 2 pods" in DiscoverySource.objects.get().problem


def test_its_own_service_account_goes_only_to_its_own_cluster(plane, chart_token, add_cluster, monkeypatch, tmp_path):
    (tmp_path / "token").write_text(chart_token)
    (tmp_path / "ca.crt").write_text(plane.certificate)
    monkeypatch.setattr(cluster, "SERVICE_ACCOUNT", tmp_path)
    follow = add_cluster(token="", ca_certificate=base64.b64encode(plane.certificate.encode()).decode())
    follow()
    assert "It answers 403" in DiscoverySource.objects.get().problem
    monkeypatch.setattr(cluster, "IN_CLUSTER_URL", plane.url)
    follow()
    assert DiscoverySource.objects.get().state == "online"
