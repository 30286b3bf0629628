"""A restore that cannot be done exits with 2, names the cause, and changes nothing."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from django.db import connection

from kvdash.accounts.models import User
from kvdash.backup.checksum import HEADER_BYTES, add_checksum


@pytest.fixture
def refusal(kvdash, backup, home):
    def refusal(file):
        refused = kvdash("restore", file, "--replace")
        assert refused.exit_code == 2, refused.exception
        assert (User.objects.count(), list(home.iterdir())) == (2, [])
        return refused.output

    return refusal


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def overwrite(old, new):
    return lambda file: file.write_bytes(file.read_bytes().replace(old, new))


def test_any_changed_byte_is_found(refusal, backup):
    whole = backup.read_bytes()
    for place in [*range(HEADER_BYTES), whole.index(b"early"), *random.Random(0).sample(range(len(whole)), 20)]:
        backup.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert "is not a whole kvdash backup" in refusal(backup)


@pytest.mark.parametrize("cut_bytes", [1, 20, 4096])
def test_a_cut_file_is_refused_with_both_sizes(refusal, backup, old_backup, cut_bytes):
    for file in (backup, old_backup):
        whole = file.read_bytes()
        file.write_bytes(whole[:-cut_bytes])
        assert f"{len(whole) - cut_bytes:,} bytes, where its header says {len(whole):,}" in refusal(file)


DAMAGE = {
    "not a database": lambda file: file.write_text("name,gpu\n" * 100),
    "none of kvdash's tables": lambda file: run_sql(file, "DROP TABLE accounts_user"),
    "CHECK constraint failed": overwrite(b'{"verdict"', b'["verdict"'),
    "profiles_hubtoken is damaged": overwrite(b"hf_stored", b"hf_\xfftored"),
    "accounts_user is damaged": lambda file: run_sql(file, "UPDATE accounts_user SET last_login = '2o26-01-01'"),
    "invalid foreign key": lambda file: run_sql(file, "UPDATE accounts_signinlink SET user_id = 9"),
    "latest changes are in old.db-wal": lambda file: file.with_name("old.db-wal").write_text("a commit"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_without_a_checksum_the_structure_is_checked(refusal, old_backup, cause):
    DAMAGE[cause](old_backup)
    assert cause in refusal(old_backup)


def test_a_newer_kvdashs_backup_is_refused(refusal, backup):
    run_sql(backup, "INSERT INTO django_migrations VALUES (999, 'fleet', '9999', '2030-01-01')")
    add_checksum(backup)
    assert "newer kvdash" in refusal(backup)


def test_a_disk_that_fills_up_halfway_through_changes_nothing(refusal, backup):
    size_bytes = Path(connection.settings_dict["NAME"]).stat().st_size
    run_sql(backup, f"UPDATE accounts_activity SET detail = hex(zeroblob({size_bytes}))")
    add_checksum(backup)
    connection.cursor().execute("PRAGMA max_page_count = 1")  # SQLite takes this as the present size.
    try:
        assert "database or disk is full. Nothing was changed." in refusal(backup)
    finally:
        connection.close()


def test_nothing_is_overwritten_unasked(kvdash, backup):
    assert "--force" in kvdash("backup", backup).output
    assert "--replace" in kvdash("restore", backup).output
    assert User.objects.count() == 2
