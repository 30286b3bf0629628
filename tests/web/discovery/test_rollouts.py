"""A service through what Kubernetes' own controllers do to its pods."""

import time
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from kvdash.audits.models import Audit, Finding
from kvdash.audits.targets.audited import read_targets
from kvdash.fleet.discovery import observed
from kvdash.fleet.discovery.services.following import forget_old
from kvdash.fleet.history.services.sampling import take_samples
from kvdash.fleet.models import DiscoverySource, Sample, WatchedServer
from kvdash.fleet.watching.running import watched_servers
from support.server import wait_until
from support.services import free_port

pytestmark = pytest.mark.xdist_group("discovery")


def open_findings():
    return [(each.target, each.message) for each in Finding.objects.unresolved()]


def set_waiting(kubelet, pod, reason):
    status = {"name": "server", "image": "a", "imageID": "", "ready": False, "restartCount": 1}
    kubelet.set_status(pod, containerStatuses=[status | {"state": {"waiting": {"reason": reason}}}])


@pytest.fixture
def chat(kubelet, add_cluster):
    """Starts a Deployment of that name, and gives the function that follows it."""

    def start(replicas=2, **options):
        kubelet.deploy("chat", replicas, **options)
        kubelet.start_pods(blocks=2000, preemptions=50)
        follow = add_cluster()
        assert follow()["chat"]["state"] == "online"
        return lambda: follow()["chat"]

    return start


@pytest.mark.parametrize("strategy", ["RollingUpdate", "Recreate"])
def test_a_rollout_is_marked_with_its_capacity_and_raises_no_alarm(kubelet, chat, viewer_api, strategy):
    follow = chat(strategy=strategy)
    path, times_s = f"/api/v1/watched-servers/{follow()['id']}", iter(range(int(time.time()) - 3000, 2**40, 5))
    old_pods, audited_replicas = set(kubelet.servers), set()

    def step():
        for act in (kubelet.remove_deleted_pods, lambda: kubelet.start_pods(blocks=1500)):
            follow()
            take_samples(next(times_s))
            audited_replicas.add(WatchedServer.objects.get().replicas)
            act()
        return kubelet.has_rolled_out("chat") and not old_pods & {each["name"] for each in follow()["pods"]}

    take_samples(next(times_s))
    kubelet.roll_out("chat", kubelet.container("--max-model-len", "4096", version="0.20.0"))
    wait_until(step)

    [mark] = viewer_api.get(f"{path}/history").json()["marks"]
    assert (mark["kind"], mark["message"]) == (
        "rollout",
        "Capacity before: 64,000 tokens in 2 pods. After: 48,000 tokens in 2 pods (-25.0%). "
        "Changed: version 0.19.0 → 0.20.0, max_model_len 8192 → 4096.",
    )
    [rollout] = viewer_api.get(f"{path}/rollouts").json()["items"]
    assert (rollout["before"]["kv_tokens"], rollout["after"]["kv_tokens"]) == (64_000, 48_000)
    assert not Finding.objects.exists()
    assert audited_replicas == {2}
    assert set(Sample.objects.values_list("series", "preemptions")) == {(Sample.objects.first().series_id, 0)}


def test_a_rollout_whose_pods_crash_is_an_outage_and_can_be_rolled_back(kubelet, chat, viewer_api):
    follow = chat(1, strategy="Recreate")
    kubelet.roll_out("chat", kubelet.container("--max-model-len", "40960"))
    kubelet.remove_deleted_pods()
    [pod] = wait_until(kubelet.pods)
    assert (follow()["state"], open_findings()) == ("starting", [])

    set_waiting(kubelet, pod, "CrashLoopBackOff")
    follow()
    message = f"None of its pods answers. {pod['metadata']['name']}: Kubernetes reports CrashLoopBackOff."
    assert open_findings() == [("chat", message)]

    kubelet.roll_out("chat", kubelet.container())
    kubelet.remove_deleted_pods()
    wait_until(kubelet.pods)
    kubelet.start_pods()
    [rollout] = viewer_api.get(f"/api/v1/watched-servers/{follow()['id']}/rollouts").json()["items"]
    assert (rollout["message"].startswith("It was rolled back."), open_findings()) == (True, [])


def test_losing_its_only_pod_is_an_outage_until_the_next_one_answers(kubelet, chat):
    follow = chat(1)
    kubelet.remove(*kubelet.servers)
    wait_until(kubelet.pods)
    assert [follow()["state"], follow()["state"], len(open_findings())] == ["stale", "stale", 1]
    kubelet.start_pods()
    assert (follow()["state"], open_findings()) == ("online", [])


def test_a_pod_that_is_stuck_on_a_lost_node_stays_an_outage(kubelet, chat):
    follow = chat(1)
    kubelet.stop_server(*kubelet.servers)
    follow()
    kubelet.change("chat", replicas=0)
    assert (follow()["state"], len(open_findings())) == ("stale", 1)


def test_one_silent_pod_shows_and_the_service_goes_on(kubelet, chat):
    follow = chat()
    kubelet.stop_server(min(kubelet.servers))
    server = follow()
    assert (server["state"], sorted(pod["state"] for pod in server["pods"])) == ("online", ["failed", "online"])
    [alert] = Finding.objects.unresolved()
    assert (server["capacity"]["pods"], alert.title) == (1, "Pods are failing")
    assert alert.message.startswith(f"Failed pods: 1 of 2. {min(kubelet.servers)}: It cannot be reached")


def test_a_rollout_that_is_stuck_while_the_old_pods_serve_raises_an_alert(kubelet, chat):
    follow = chat(1)
    kubelet.roll_out("chat", kubelet.container(version="0.20.0"))
    [pod] = (each for each in kubelet.pods() if each["metadata"]["name"] not in kubelet.servers)
    assert (follow()["state"], open_findings()) == ("online", [])
    set_waiting(kubelet, pod, "ImagePullBackOff")
    message = f"Failed pods: 1 of 2. {pod['metadata']['name']}: Kubernetes reports ImagePullBackOff."
    assert (follow()["state"], open_findings()) == ("online", [("chat", message)])


def test_a_pod_that_never_starts_is_an_outage_in_the_end(kubelet, add_cluster, monkeypatch):
    kubelet.deploy("chat", 1)
    follow = add_cluster()
    assert (follow()["chat"]["state"], open_findings()) == ("starting", [])
    monkeypatch.setattr(observed, "STARTS_WITHIN_S", 0)
    assert (follow()["chat"]["state"], len(open_findings())) == ("unreachable", 1)


def test_history_alerts_and_audits_outlive_the_pods(kubelet, add_cluster):
    kubelet.deploy("chat", 2)
    kubelet.start_pods(usage=0.95, running=10)
    follow = add_cluster()
    server_id = follow()["chat"]["id"]
    take_samples(time.time())
    alert = Finding.objects.get()

    kubelet.change("chat", replicas=0)
    wait_until(lambda: kubelet.remove_deleted_pods() or not kubelet.pods())
    assert follow()["chat"]["state"] == "stopped"
    kubelet.change("chat", replicas=1)
    kubelet.start_pods(usage=0.95)
    assert (follow()["chat"]["id"], Sample.objects.count()) == (server_id, 1)
    assert list(Finding.objects.unresolved()) == [alert]
    running = watched_servers({"chat"})["chat"]
    assert (running.replicas, running.peak_running, running.hardware.gpu) == (2, 10, "L40S")
    [target] = (each for each in read_targets(Audit.objects.get(), timezone.now())[0] if each.kind == "server")
    assert (target.id, target.read_setup().request.hardware.gpu) == (server_id, "L40S")


def test_a_service_that_stays_away_loses_its_alerts_and_goes_with_its_history(kubelet, add_cluster):
    kubelet.deploy("chat", 1)
    kubelet.start_pods(usage=0.95)
    follow = add_cluster()
    follow()
    take_samples(time.time())
    kubelet.change("chat", replicas=0)
    kubelet.remove_deleted_pods()
    WatchedServer.objects.update(scraped_at=F("scraped_at") - timedelta(hours=1))
    assert (follow()["chat"]["state"], open_findings()) == ("stopped", [])
    forget_old(timezone.now() + timedelta(days=2))
    assert WatchedServer.objects.exists()
    Sample.objects.all().delete()
    forget_old(timezone.now() + timedelta(days=2))
    assert not WatchedServer.objects.exists()


def test_a_cluster_that_is_down_is_one_finding_and_its_pods_are_still_read(plane, kubelet, chat):
    follow = chat()
    DiscoverySource.objects.update(url=f"https://127.0.0.1:{free_port()}")
    WatchedServer.objects.update(api_key="key")
    kubelet.stop_server(min(kubelet.servers))
    assert (follow()["state"], follow()["capacity"]["pods"]) == ("online", 2)
    assert kubelet.servers[max(kubelet.servers)].asked[-1] == ("/metrics", None)
    [(name, message)] = open_findings()
    assert (name, "It cannot be reached" in message) == ("production", True)

    for pod in kubelet.servers:
        kubelet.stop_server(pod)
    WatchedServer.objects.update(scraped_at=F("scraped_at") - timedelta(minutes=1))
    assert (follow()["state"], len(follow()["pods"]), len(open_findings())) == ("stale", 2, 1)

    DiscoverySource.objects.update(url=plane.url)
    follow()
    assert [name for name, _ in open_findings()] == ["chat"]
