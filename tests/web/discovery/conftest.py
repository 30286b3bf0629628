import re

import pytest
from django.utils import timezone

from kvdash.audits.models import AlertRule
from kvdash.audits.services import alerts
from kvdash.fleet.discovery.services.following import follow_source
from support.kubernetes import Kubelet, control_plane


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


@pytest.fixture(scope="package")
def chart_token(plane):
    """All that the tests read from the cluster, they read with the rights that the chart gives."""
    return plane.install_chart(plane.namespace("kvdash"))


@pytest.fixture
def kubelet(plane, request):
    name = re.sub(r"\W|_", "-", request.node.name.lower())[-60:].strip("-")
    with Kubelet(plane, plane.namespace(name)) as started:
        yield started


@pytest.fixture
def add_source(admin_api):
    """Gives a function that runs a round and the alert rules, and returns the watched servers by name.

    The rules fire at once, so that a false alarm of one round shows.
    """
    AlertRule.objects.update(duration_s=0)

    def add(**fields):
        added = admin_api.post("/api/v1/sources", {"name": "production", **fields})
        assert added.status_code == 201, added.content

        def follow():
            follow_source(added.json()["id"])
            alerts.evaluate(timezone.now())
            return {each["name"]: each for each in admin_api.get("/api/v1/watched-servers").json()["items"]}

        return follow

    return add


@pytest.fixture
def add_cluster(add_source, plane, chart_token, kubelet):
    def add(**fields):
        reached = {"url": plane.url, "token": chart_token, "ca_certificate": plane.certificate}
        return add_source(**{"kind": "kubernetes", "namespaces": [kubelet.namespace], **reached, **fields})

    return add
