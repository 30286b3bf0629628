import subprocess
import sys
from pathlib import Path

import pytest

from support.server import environment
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
