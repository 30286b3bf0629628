import pytest

from kvdash.accounts.models import Activity
from kvdash.fleet.models import Deployment, Host
from support.fleet import add_host, deploy, silence, start
from support.shapes import TINY

QWEN = {"name": "qwen", "model": "Qwen/Qwen3-8B", "settings": {"max_model_len": "8K"}}


@pytest.fixture(autouse=True)
def host(db):
    return add_host("a", "L40S", "L40S")


def test_a_deployment_is_made_read_scaled_stopped_and_started_again(operator_api):
    made = operator_api.post("/api/v1/deployments", QWEN | {"host": "a"})
    path = f"/api/v1/deployments/{made.json()['id']}"
    assert (made.status_code, made.json()["state"], made.json()["check"]) == (201, "starting", None)

    start(Deployment.objects.get())
    running = operator_api.get(path).json()
    assert (running["state"], running["check"]["max_model_len"]) == ("running", 8192)
    assert "key" not in str(running)
    assert len(operator_api.patch(path, {"replicas": 2}).json()["replicas"]) == 2
    assert operator_api.delete(path).json()["state"] == operator_api.delete(path).json()["state"] == "stopped"
    assert operator_api.post(f"{path}/start").json()["state"] == "starting"
    actions = Activity.objects.filter(kind="deployment").order_by("id").values_list("action", flat=True)
    assert list(actions) == ["deployed", "scaled", "stopped", "started"]


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"model": "openai/gpt-oss-20b"}, "model", "gpt_oss"),
        ({"model": TINY}, "model", "no weights"),
        ({"model": "/etc"}, "model", "outside the model folders"),
        ({"name": "<b>"}, "name", "Start with a letter"),
        ({"name": " "}, "name", "blank"),
        ({"settings": {"cpu_offload_gb": -1}}, "cpu_offload_gb", "-1"),
        ({"settings": {"tensor_parallel_size": 3}}, "tensor_parallel_size", "32"),
        ({"settings": {"tensor_parallel_size": 2}, "devices": [0]}, "tensor_parallel_size", "needs 2 devices"),
        ({"settings": {"tensor_parallel_size": 1}, "devices": 2}, "devices", "use 1"),
        ({"devices": [0, 0]}, "devices", "differ"),
        ({"devices": "0; 1"}, "devices", "indices, UUIDs or cpu"),
        ({"devices": 0}, "devices", "count from 1"),
        ({"host": "b"}, "host", "include: a"),
        ({"replicas": 0}, "replicas", "from 1"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(operator_api, change, field, words):
    response = operator_api.post("/api/v1/deployments", QWEN | change)

    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)
    assert words in response.json()["detail"]
    assert not Deployment.objects.exists()


def test_a_name_is_free_again_once_its_deployment_is_stopped(operator_api):
    first = operator_api.post("/api/v1/deployments", QWEN).json()
    assert operator_api.post("/api/v1/deployments", QWEN).status_code == 422

    operator_api.delete(f"/api/v1/deployments/{first['id']}")

    assert operator_api.post("/api/v1/deployments", QWEN).status_code == 201
    assert operator_api.post(f"/api/v1/deployments/{first['id']}/start").status_code == 422


def test_a_host_lists_each_device_with_what_is_claimed(viewer_api, host):
    replica = deploy().replicas.get()

    devices = viewer_api.get("/api/v1/hosts").json()["items"][0]["devices"]

    assert [device["claimed_bytes"] for device in devices] == [replica.claims["GPU-a-0"], 0]
    assert (devices[0]["name"], devices[0]["capability"]) == ("L40S", [8, 9])


def test_only_a_host_that_is_away_and_has_nothing_pinned_is_removed(admin_api, host):
    path, pinned, free = f"/api/v1/hosts/{host.pk}", deploy("pinned", host="a"), start(deploy("free"))
    assert "is reporting" in admin_api.delete(path).json()["detail"]
    silence(host)
    assert "pinned" in admin_api.delete(path).json()["detail"]

    admin_api.delete(f"/api/v1/deployments/{pinned.pk}")

    assert (admin_api.delete(path).status_code, Host.objects.count()) == (204, 0)
    assert admin_api.get(f"/api/v1/deployments/{free.pk}").json()["state"] == "starting"
