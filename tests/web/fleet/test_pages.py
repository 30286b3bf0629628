import html
import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from kvdash.fleet.models import Deployment
from kvdash_inference.hardware.units import GIB
from support.fleet import add_host, deploy, fresh, silence, start

pytestmark = pytest.mark.django_db


def link_fields(page, label):
    address = re.search(rf'href="([^"]+)">{label}', page.text)[1]
    return dict(parse_qsl(urlsplit(html.unescape(address)).query))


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
    operator.post("/deployments/new", {"model": "Qwen/Qwen3-8B"})

    assert Deployment.objects.get().name == "Qwen3-8B"


def test_a_remedy_replaces_a_clamped_deployment_unless_the_new_one_is_refused(operator):
    add_host("a", "L40S")
    old = start(deploy(kv_cache_memory_bytes=GIB, cpu_offload_gb=2))
    fields = link_fields(operator.get(old.get_absolute_url()), "Try it")

    refused = operator.post("/deployments/new", fields | {"kv_cache_memory_bytes": "1MiB", "cpu_offload_gb": ""})
    assert (refused.status_code, fresh(old).state, Deployment.objects.count()) == (200, "running", 1)
    operator.post("/deployments/new", fields)

    new = start(Deployment.objects.get(wanted=True))
    assert (fresh(old).state, new.name, new.last_check.verdict) == ("stopped", "qwen", "fits")


def test_a_deployment_is_deleted_only_once_it_has_no_engine(operator):
    add_host("a", "L40S")
    path = f"{deploy().get_absolute_url()}/change"

    assert "still has an engine" in operator.post(path, {"action": "delete"}, follow=True).text
    operator.post(path, {"action": "stop"})
    operator.post(path, {"action": "delete"})

    assert not Deployment.objects.exists()
