import html
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from kvdash.fleet.models import Deployment
from kvdash.planning.links import pack_config
from kvdash_inference.hardware.units import GIB
from support.fleet import add_host, deploy, fresh, places, silence, start
from support.shapes import TINY

pytestmark = pytest.mark.django_db


def link(page, label):
    return html.unescape(re.search(rf'href="([^"]+)"[^>]*>{label}', page.text)[1])


def filled_in(page):
    """What a browser would send of the page's form."""
    return {field.name: field.value() for field in page.context["form"] if field.value()}


@pytest.mark.parametrize("path", ["/", "/hosts", "/deployments", "/api/v1/hosts", "/api/v1/deployments"])
def test_queries_do_not_grow_with_the_fleet(viewer, path):
    counts = []
    for numbers in (range(1), range(1, 15)):
        for number in numbers:
            add_host(f"host-{number}", "L40S")
            start(deploy(f"model-{number}"))
        with CaptureQueriesContext(connection) as queries:
            assert viewer.get(path).status_code == 200
        counts.append(len(queries))

    assert counts[0] == counts[1]


def test_the_overview_puts_trouble_first(viewer):
    for number in range(14):
        last = add_host(f"host-{number:02}", "L40S")
        start(deploy(f"model-{number:02}"))
    silence(last)

    page = viewer.get("/").text

    assert page.index("model-13") < page.index("model-00") < page.index("host-13") < page.index("host-00")
    assert "1 silent" in page


def test_the_form_shows_an_error_at_its_field_and_names_a_deployment_after_its_model(operator):
    add_host("a", "L40S")

    refused = operator.post("/deployments/new", {"model": "Qwen/Qwen3-8B", "tensor_parallel_size": "3"})
    assert list(refused.context["form"].errors) == ["tensor_parallel_size"]
    refused = operator.post("/deployments/new", {"model": "Qwen/Qwen3-8B", "count": "0"})
    assert list(refused.context["form"].errors) == ["count"]
    operator.post("/deployments/new", {"model": "Qwen/Qwen3-8B"})

    assert Deployment.objects.get().name == "Qwen3-8B"


def test_a_remedy_leads_a_viewer_to_its_check(viewer):
    add_host("a", "L40S")
    clamped = start(deploy(kv_cache_memory_bytes=GIB, cpu_offload_gb=2))
    assert link(viewer.get(clamped.get_absolute_url()), "Try it").startswith("/check?")


def test_a_remedy_changes_a_clamped_deployment_in_place_unless_that_is_refused(operator):
    add_host("a", "L40S")
    old = start(deploy(kv_cache_memory_bytes=GIB, cpu_offload_gb=2))
    address = link(operator.get(old.get_absolute_url()), "Try it")
    fields = filled_in(operator.get(address))

    refused = operator.post(address, fields | {"kv_cache_memory_bytes": "1MiB", "cpu_offload_gb": ""})
    assert "Nothing was changed" in refused.text
    assert (fresh(old).state, fresh(old).settings) == ("running", old.settings)
    assert operator.post(address, fields).url == old.get_absolute_url()

    assert start(Deployment.objects.get()).last_check.verdict == "fits"


@pytest.mark.parametrize(
    "asked",
    [
        {"settings": {"enable_prefix_caching": False, "max_model_len": "auto", "cpu_offload_gb": 0.5}},
        {"devices": 2, "replicas": 2, "gpu": "L40S", "record_trace": True, "share_prefix_cache": True},
        {"devices": [1, 0], "host": "a"},
        {"model": TINY, "random_weights": True, "gpu": "cpu", "devices": 2},
    ],
)
def test_the_form_that_changes_a_deployment_holds_all_of_it(operator, operator_api, asked):
    add_host("a", "L40S", "L40S", offers_cpu=True)
    operator_api.post("/api/v1/deployments", {"name": "qwen", "model": "Qwen/Qwen3-8B"} | asked)
    before = start(Deployment.objects.get())
    address = link(operator.get(before.get_absolute_url()), "Change settings")

    assert operator.post(address, filled_in(operator.get(address))).status_code == 302

    assert (fresh(before).spec, fresh(before).is_changing) == (before.spec, False)


def test_a_refused_deployment_is_changed_and_started_on_its_own_page(operator):
    add_host("a", "L40S")
    refused = deploy(kv_cache_memory_bytes=GIB // 2)
    address = link(operator.get(refused.get_absolute_url()), "Try it")

    operator.post(address, filled_in(operator.get(address)) | {"start": ""})

    assert start(Deployment.objects.get()).state == "running"


def test_a_stopped_deployment_whose_name_was_taken_says_why_it_does_not_start(operator):
    add_host("a", "L40S")
    address = f"{deploy(kv_cache_memory_bytes=GIB // 2).get_absolute_url()}/edit"
    deploy()

    answer = operator.post(address, {"model": "Qwen/Qwen3-8B", "start": ""})

    assert "A deployment is named qwen already" in answer.text


def deploy_from_check(operator, label="Deploy<", **check):
    page = operator.get("/check", {"model": "Qwen/Qwen3-0.6B", "engine": "kvdash"} | check)
    form = operator.get(link(page, label))
    return form, operator.post("/deployments/new", filled_in(form))


def test_deploy_from_a_check_on_a_card_that_no_host_has_says_so_and_starts_nothing(operator):
    add_host("laptop", offers_cpu=True)

    form, answer = deploy_from_check(operator, gpu="L4")

    assert "No host offers L4; they offer cpu." in form.text
    assert list(answer.context["form"].errors) == ["gpu"]
    assert not Deployment.objects.exists()


@pytest.mark.parametrize(
    ("check", "devices", "ranks"),
    [
        ({"gpu": "nvidia l40s"}, ["GPU-a-1"], 1),
        ({"gpu": "Lab card"}, ["GPU-a-1"], 1),
        ({"gpu": "cpu", "count": 2, "max_model_len": 512}, ["cpu"], 2),
    ],
)
def test_deploy_from_a_check_runs_on_the_checks_devices(operator, operator_api, check, devices, ranks):
    add_host("a", "L4", "L40S", offers_cpu=True)
    operator_api.post("/api/v1/hardware-profiles", {"name": "Lab card", "gpu": "L40S"})

    deploy_from_check(operator, **check)

    deployment = Deployment.objects.get()
    assert (places(deployment), deployment.device_count) == ([devices], ranks)


@pytest.mark.parametrize("check", [{"model": "uploaded"}, {"model": "", "config": pack_config(TINY)}])
def test_a_check_of_a_bare_config_deploys_with_random_weights(operator, operator_api, check):
    add_host("a", "L4")
    operator_api.post("/api/v1/model-profiles", {"name": "uploaded", "model": TINY})

    deploy_from_check(operator, "Deploy with random weights", gpu="L4", **check)

    deployment = Deployment.objects.get()
    assert (deployment.config, places(deployment)) == (TINY, [["GPU-a-0"]])


def test_a_check_of_a_model_that_the_engine_cannot_run_offers_no_start(operator):
    page = operator.get("/check?model=openai/gpt-oss-20b&gpu=H100-80GB&engine=kvdash").text

    assert "gpt_oss" in page
    assert "/deployments/new?" not in page
    assert "/check/verify" not in page


def test_a_deployment_is_deleted_only_once_it_has_no_engine(operator):
    add_host("a", "L40S")
    path = f"{deploy().get_absolute_url()}/change"

    assert "still has an engine" in operator.post(path, {"action": "delete"}, follow=True).text
    operator.post(path, {"action": "stop"})
    operator.post(path, {"action": "delete"})

    assert not Deployment.objects.exists()
