"""Today's migrations must open each release's database whole."""

import gzip
import sqlite3
from contextlib import closing

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from huggingface_hub import constants

from kvdash.accounts.roles import COMMAND_LINE
from kvdash.backup import checked_backup, restore
from kvdash.fleet.models import Deployment
from support.clients import signed_in, token_for
from support.fleet import change
from support.release import CURRENT, FOLDER
from support.routes import every_route

pytestmark = pytest.mark.django_db(transaction=True)
each_release = pytest.mark.parametrize("release", sorted(FOLDER.glob("*.db.gz")), ids=lambda path: path.name)

# As `table.column`. A migration that means to drop or rewrite one names it here, and tests what became of it.
MIGRATED_ON_PURPOSE = {"planning_storeddiagnosis.report"}
# These keep their values under a new name.
RENAMED = {"fleet_deployment.is_trial": "fleet_deployment.is_verification"}


def unpacked(release, folder):
    (folder / "old.db").write_bytes(gzip.decompress(release.read_bytes()))
    return folder / "old.db"


def contents(path):
    """The values of each column of our tables, in the order of the rows."""
    ours = tuple(f"{app.label}_" for app in apps.get_app_configs() if app.name.startswith("kvdash."))
    with closing(sqlite3.connect(path)) as database:
        columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        return {
            f"{table}.{column}": database.execute(f'SELECT "{column}" FROM "{table}" ORDER BY rowid').fetchall()
            for table, column in database.execute(columns).fetchall()
            if table.startswith(ours)
        }


def schema(database):
    tables = database.introspection.table_names()
    with database.cursor() as cursor:
        described = {table: database.introspection.get_table_description(cursor, table) for table in tables}
        indexes = cursor.execute("SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL").fetchall()
    columns = {(table, each.name, each.type_code, each.null_ok) for table in tables for each in described[table]}
    return columns | set(indexes)


def test_no_migration_is_missing():
    call_command("makemigrations", check=True, dry_run=True)


def test_this_version_has_its_database_with_a_row_in_every_table(tmp_path):
    assert CURRENT.exists(), "Run `make release-fixture`."
    columns = contents(unpacked(CURRENT, tmp_path))
    assert columns
    assert not {name.partition(".")[0] for name, values in columns.items() if not values}


@each_release
def test_a_releases_database_migrates_to_todays_tables_and_loses_nothing(release, tmp_path):
    path = unpacked(release, tmp_path)
    before = {RENAMED.get(name, name): values for name, values in contents(path).items()}
    with checked_backup(path) as migrated:
        assert schema(migrated) == schema(connection), "A released migration was edited. Add a new one instead."
        migrated.check_constraints()
        after = contents(migrated.settings_dict["NAME"])
    changed = {name for name, values in before.items() if after.get(name, [])[: len(values)] != values}
    assert changed <= MIGRATED_ON_PURPOSE


@each_release
def test_every_page_and_endpoint_reads_a_releases_rows(release, tmp_path, monkeypatch):
    """Stored documents, such as a check's answer, have no schema that a migration would have to follow."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with checked_backup(unpacked(release, tmp_path)) as migrated:
        restore(COMMAND_LINE, migrated, release.name)
    browser, script = signed_in("admin", "reader"), {"Authorization": f"Bearer {token_for('admin')}"}
    statuses = {
        path: browser.get(path, headers=script if path.startswith("/api/") else {}).status_code
        for method, path in every_route()
        if method == "GET" and path != "/sign-in/1"
    }
    # A table that is newer than the release has no first row.
    expected = {200, 405} if release == CURRENT else {200, 404, 405}
    assert not {path: status for path, status in statuses.items() if status not in expected}


@each_release
def test_a_releases_deployment_goes_on_serving_when_it_is_scaled(release, tmp_path):
    with checked_backup(unpacked(release, tmp_path)) as migrated:
        restore(COMMAND_LINE, migrated, release.name)
    before = Deployment.objects.get(name="chat")

    after = change(before, replicas=2)

    assert (after.state, after.max_model_len) == ("running", before.max_model_len)
    assert (after.spec, after.is_changing) == (before.spec | {"replica_count": 2}, False)
