import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from kvdash.accounts.models import User
from kvdash.accounts.roles import COMMAND_LINE, Role
from kvdash.accounts.services.users import create_user
from kvdash.cli import main

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def kvdash(monkeypatch):
    """In this process, whose Django has started already."""
    for command in ("backup", "restore"):
        monkeypatch.setattr(f"kvdash.cli.{command}.start_django", lambda: None)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def backup(kvdash, tmp_path):
    """Holds the user `early`. The installation has `late` too."""
    create_user(COMMAND_LINE, "early", Role.ADMIN)
    assert kvdash("backup", tmp_path).exit_code == 0
    create_user(COMMAND_LINE, "late", Role.ADMIN)
    [file] = tmp_path.iterdir()
    return file


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


DAMAGE = {
    "not a database": lambda file: file.write_text("name,gpu\n" * 100),
    "malformed": lambda file: file.write_bytes(file.read_bytes()[:200_000]),
    "none of kvdash's tables": lambda file: file.write_bytes(b""),
    "newer kvdash": lambda file: run_sql(
        file, "INSERT INTO django_migrations VALUES (999, 'fleet', '9999', '2030-01-01')"
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_file_that_cannot_be_restored_changes_nothing(kvdash, backup, cause):
    DAMAGE[cause](backup)
    refused = kvdash("restore", backup, "--replace")
    assert (refused.exit_code, User.objects.count()) == (2, 2)
    assert cause in refused.output


def test_nothing_is_overwritten_unasked(kvdash, backup):
    assert "--force" in kvdash("backup", backup).output
    assert "--replace" in kvdash("restore", backup).output
    assert User.objects.count() == 2
    kvdash("restore", backup, "--replace")
    assert User.objects.get().username == "early"
