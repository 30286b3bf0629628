"""The Helm chart, installed in a real API server."""

import pytest

from kvdash.fleet.models import DiscoverySource

pytestmark = pytest.mark.xdist_group("discovery")


def rights(plane, token, namespace):
    """Beyond those that every service account has, to ask about itself."""
    review = {"spec": {"namespace": namespace}}
    path, headers = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", {"Authorization": f"Bearer {token}"}
    rules = plane.admin.post(path, json=review, headers=headers).json()["status"]["resourceRules"]
    granted = {(verb, resource) for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}
    return {(verb, resource) for verb, resource in granted if not resource.startswith("selfsubject")}


def test_it_may_only_read_pods_nodes_and_config_maps(plane, chart_token):
    assert rights(plane, chart_token, "default") == {("list", "pods"), ("list", "nodes"), ("get", "configmaps")}


def test_its_pod_is_admitted_under_the_restricted_security_standard(plane, chart_token):
    plane.patch(
        "/api/v1/namespaces/kvdash", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    spec = plane.admin.get("/apis/apps/v1/namespaces/kvdash/statefulsets/kvdash").json()["spec"]["template"]["spec"]
    spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data-kvdash-0"}}]
    plane.create("/api/v1/namespaces/kvdash/pods?dryRun=All", {"metadata": {"name": "kvdash-0"}, "spec": spec})


def test_it_works_with_no_more_than_the_pods_of_one_namespace(plane, kubelet, add_cluster, admin_api):
    settings = f"discovery.namespaces={{{kubelet.namespace}}}", "discovery.nodes=false", "discovery.configMaps=false"
    token = plane.install_chart(plane.namespace("narrow"), *settings)
    assert (rights(plane, token, kubelet.namespace), rights(plane, token, "default")) == ({("list", "pods")}, set())

    kubelet.deploy("chat", 1, kubelet.container(envFrom=[{"configMapRef": {"name": "tuning"}}]))
    kubelet.start_pods()
    follow = add_cluster(token=token)
    chat = follow()["chat"]
    assert chat["state"] == "online"
    assert "tell its card" in admin_api.get(f"/api/v1/watched-servers/{chat['id']}/comparison").text
    DiscoverySource.objects.update(namespaces=[])
    follow()
    assert "may not list pods" in DiscoverySource.objects.get().problem
