import gzip

import pytest
from click.testing import CliRunner

from kvdash.accounts.roles import COMMAND_LINE, Role
from kvdash.accounts.services.users import create_user
from kvdash.cli import main
from support.release import FOLDER


@pytest.fixture
def home(settings, tmp_path):
    settings.KVDASH_HOME = tmp_path / "home"
    settings.KVDASH_HOME.mkdir()
    return settings.KVDASH_HOME


@pytest.fixture
def kvdash(transactional_db, home, monkeypatch):
    """In this process, whose Django has started already."""
    for command in ("backup", "restore"):
        monkeypatch.setattr(f"kvdash.cli.{command}.start_django", lambda: None)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def back_up(kvdash, tmp_path):
    def back_up(name="backup.db"):
        assert kvdash("backup", tmp_path / name).exit_code == 0
        return tmp_path / name

    return back_up


@pytest.fixture
def restore(kvdash):
    def restore(file):
        done = kvdash("restore", file, "--replace")
        assert done.exit_code == 0, done.output
        return done.output

    return restore


@pytest.fixture
def backup(back_up):
    """Holds the user `early`. The installation has `late` too."""
    create_user(COMMAND_LINE, "early", Role.ADMIN)
    file = back_up()
    create_user(COMMAND_LINE, "late", Role.ADMIN)
    return file


@pytest.fixture
def old_backup(tmp_path):
    """Written by 0.1.0. It holds the user `first`."""
    file = tmp_path / "old.db"
    file.write_bytes(gzip.decompress((FOLDER / "0.1.0.db.gz").read_bytes()))
    return file
