import subprocess
import sys
from pathlib import Path

import pytest

from support.server import environment, run_kvdash, running
from support.watched import stand_in


@pytest.fixture(scope="session")
def full_backup(tmp_path_factory):
    """The backup of an installation with something of every kind."""
    folder = tmp_path_factory.mktemp("full")
    variables = environment(
        folder / "home", DJANGO_SETTINGS_MODULE="kvdash.settings", PYTHONPATH=str(Path(__file__).parents[1])
    )
    with stand_in() as server:
        writing = [sys.executable, "-m", "support.installation", folder / "full.db", server.url]
        subprocess.run(writing, env=variables, check=True)
        yield folder / "full.db"


@pytest.fixture(scope="session")
def site(tmp_path_factory, full_backup):
    """That installation's pages, with no worker. The tests of the group `pages` share it."""
    home = tmp_path_factory.mktemp("home")
    run_kvdash(home, "restore", full_backup).check_returncode()
    with running(home, "web") as server:
        yield server


@pytest.fixture(scope="session")
def site_admin(site):
    with site.client() as client:
        yield client


@pytest.fixture
def link(site_admin):
    return site_admin.post("/api/v1/users/1/sign-in-links").json()["url"]
