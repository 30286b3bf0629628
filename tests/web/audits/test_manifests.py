import pytest
from click.testing import CliRunner

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.audits.declared.fleet_file import read_fleet_file
from kvdash.audits.models import Audit, Finding
from kvdash.audits.services.transfer import export_fleet, import_fleet
from kvdash.cli import main
from kvdash.planning.models import StoredManifest
from kvdash.planning.services.manifests import delete_manifest, store_manifest
from kvdash_inference.advice.diff.options import DiffOptions
from kvdash_inference.errors import InputError
from support.audited import make_audit, run
from support.manifests import deployment, manifest, service

FLEET = """
policy: {least_context: 16384}
manifests:
  - llm.yaml
  - {name: edge, file: [compose.yaml], gpu: L4, models: {/Models/Ours: Qwen/Qwen3-4B}}
"""


def store(text):
    return store_manifest(COMMAND_LINE, "production", manifest(text).servers, DiffOptions())


def found():
    return {(each.target, each.kind): each for each in Finding.objects.unresolved()}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "llm.yaml").write_text(deployment("-tp 2 --api-key zk3", replicas=2))
    (tmp_path / "compose.yaml").write_text("services:" + service("small", model="/Models/Ours"))
    (tmp_path / "fleet.yaml").write_text(FLEET)
    return tmp_path


def test_each_server_of_a_stored_manifest_is_a_target_whose_findings_outlast_a_new_version(db):
    others = deployment("--max-model-len=4096", name="short") + deployment(name="open", card=None)
    store(deployment("-tp 2") + others)
    audit = make_audit(manifests="prod*, gone", policy={"least_context": 8192})
    run(audit)
    first = found()

    assert first.keys() == {
        ("production/chat", "would_not_start"),
        ("production/short", "context_too_short"),
        ("production/open", "could_not_look"),
        ("gone", "could_not_look"),
    }
    assert "llm.yaml:19. It needs 2 GPUs" in first["production/chat", "would_not_start"].message
    assert first["production/chat", "would_not_start"].remedies

    stored = store(others + deployment("-tp 2", gpus=2))
    assert audit.runs.filter(trigger="recheck", finished_at=None).exists()
    run(audit)
    assert found() == {key: each for key, each in first.items() if key[0] != "production/chat"}

    delete_manifest(COMMAND_LINE, stored)
    run(audit)
    assert found().keys() == {("gone", "could_not_look")}


def test_a_server_that_is_refused_without_a_check_has_the_remedies_that_could_be_checked(db):
    store(deployment("-tp 3", gpus=3) + deployment("-tp 2", name="unsized", model="/m"))
    run(make_audit(manifests="production"))

    assert found()["production/chat", "would_not_start"].remedies[0]["summary"].startswith("Split its GPUs")
    assert found()["production/unsized", "would_not_start"].remedies == []


def test_the_first_audit_covers_every_manifest(db):
    assert Audit.objects.get(name="Everything").manifests == ["*"]


def test_a_fleet_files_manifests_are_audited_without_a_server(folder):
    done = CliRunner().invoke(main, ["audit", str(folder / "fleet.yaml")], catch_exceptions=False)

    assert done.exit_code == 1
    assert "llm/chat: " in done.stdout
    assert "edge/small: " in done.stdout
    assert "2 of 2 targets have findings" in done.stdout


def test_manifests_are_imported_and_exported_as_their_servers(db, folder):
    changes = import_fleet(COMMAND_LINE, read_fleet_file(FLEET.encode(), folder))
    exported = export_fleet()

    assert changes == ["Added the manifest llm.", "Added the manifest edge.", "Added the audit fleet."]
    assert "zk3" not in exported
    assert import_fleet(COMMAND_LINE, read_fleet_file(exported.encode())) == []
    StoredManifest.objects.all().delete()
    import_fleet(COMMAND_LINE, read_fleet_file(exported.encode()))
    assert export_fleet() == exported


def test_an_uploaded_fleet_file_reads_no_file_of_the_server(folder):
    with pytest.raises(InputError, match="can be read only where it is"):
        read_fleet_file(f"manifests: [{folder}/llm.yaml]".encode())
