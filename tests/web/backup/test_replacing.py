"""Nothing that a restore replaces is lost, and no id comes to mean another row."""

import re
import sqlite3
from contextlib import closing

from django.db import connection

from kvdash.accounts.models import User
from kvdash.accounts.roles import COMMAND_LINE, Role
from kvdash.accounts.services.users import create_user
from kvdash.backup import restoring


def names():
    return set(User.objects.values_list("username", flat=True))


def test_every_restore_keeps_a_copy_of_its_own(restore, backup, old_backup, home):
    copies = [re.search(r"kept in (.+)\.\n", restore(file))[1] for file in (backup, old_backup)]
    assert names() == {"first"}
    restore(home / "before-restore.db")
    assert names() == {"early"}
    restore(copies[0])
    assert names() == {"early", "late"}


def test_the_one_copy_that_0_1_0_kept_is_not_overwritten(restore, backup, home):
    (home / "before-restore.db").write_bytes(b"kept by 0.1.0")
    restore(backup)
    assert b"kept by 0.1.0" in [path.read_bytes() for path in home.iterdir()]


def test_nothing_can_be_written_between_the_copy_and_the_restore(restore, backup, monkeypatch):
    write_backup, refusals = restoring.write_backup, []

    def then_write(path):
        write_backup(path)
        with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=0)) as another:
            try:
                another.execute("DELETE FROM accounts_activity")
            except sqlite3.OperationalError as error:
                refusals.append(str(error))

    monkeypatch.setattr(restoring, "write_backup", then_write)
    restore(backup)
    assert refusals == ["database is locked"]


def test_no_id_is_given_out_again_that_the_installation_or_the_backup_has_used(restore, backup, old_backup):
    late = User.objects.get(username="late")
    restore(backup)
    assert create_user(COMMAND_LINE, "later", Role.VIEWER).pk > late.pk

    with closing(sqlite3.connect(old_backup)) as database, database:
        database.execute("UPDATE sqlite_sequence SET seq = 1000000 WHERE name = 'accounts_user'")
    assert "has no checksum" in restore(old_backup)
    assert create_user(COMMAND_LINE, "latest", Role.VIEWER).pk == 1_000_001
