from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection

from kvdash.audits.models import AlertRule, Audit
from kvdash.fleet.models import WatchedServer
from kvdash.fleet.watching.services.scrapes import scrape_servers
from support.receivers import webhook
from support.watched import H100_BLOCKS, stand_in, vllm_metrics, vllm_requests


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


@pytest.fixture
def defaults(db):
    """A test with real transactions may have emptied the tables since they were migrated."""
    Audit.objects.all().delete()
    AlertRule.objects.all().delete()
    import_module("kvdash.audits.migrations.0002_defaults").create_defaults(apps, connection.schema_editor())
    for name in ("0007_slow_first_tokens", "0008_failing_pods"):
        import_module(f"kvdash.audits.migrations.{name}").create_rule(apps, connection.schema_editor())


@pytest.fixture
def vllm(defaults):
    """A watched server on an H100, which has answered nothing yet."""
    with stand_in(vllm_metrics(blocks=H100_BLOCKS) + vllm_requests()) as server:
        server.row = WatchedServer.objects.create(name="production", url=server.url, gpu="H100-80GB")
        scrape_servers()
        yield server
