import pytest
from click.testing import CliRunner

from kvdash.cli import main
from kvdash.fleet.models import Host
from kvdash.fleet.worker.identity import claim_identity
from support.fleet import add_host, silence


@pytest.fixture
def health(db, monkeypatch):
    monkeypatch.setattr("kvdash.cli.health.start_django", lambda: None)
    return lambda: CliRunner().invoke(main, ["health"])


def test_a_worker_is_well_only_while_its_own_host_reports_and_has_its_gpus(health):
    add_host("another", "L4")
    assert health().exit_code == 1

    host = add_host("own", "L4")
    with claim_identity("own", "127.0.0.1", offers_cpu=False) as identity:
        Host.objects.filter(pk=host.pk).update(worker_key=identity.key)
    assert (health().exit_code, health().output) == (0, "own is online.\n")

    Host.objects.update(problem="GPU 0 is lost.")
    assert (health().exit_code, health().output) == (1, "Error: own is broken: GPU 0 is lost.\n")

    silence(host)
    assert (health().exit_code, health().output) == (1, "Error: No worker of this KVDASH_HOME is reporting.\n")
