"""The databases that releases wrote. `make release-fixture` writes this version's."""

import gzip
import os
import tempfile
from pathlib import Path

from django.test.utils import setup_test_environment

from kvdash.cli._django import start_django
from support.installation import populate
from support.project import PYPROJECT, ROOT
from support.watched import stand_in

FOLDER = ROOT / "tests" / "project" / "releases"
CURRENT = FOLDER / f"{PYPROJECT['project']['version']}.db.gz"


def _write_current():
    with tempfile.TemporaryDirectory() as home, stand_in() as server:
        os.environ.update(KVDASH_HOME=home, DATABASE_URL="", REDIS_URL="", KVDASH_LOG_LEVEL="error")
        start_django()
        setup_test_environment()
        from django.db import connection

        populate(server.url)
        # Not a backup, which leaves the live stream's table empty.
        connection.cursor().execute("VACUUM INTO %s", [f"{home}/whole.db"])
        FOLDER.mkdir(exist_ok=True)
        CURRENT.write_bytes(gzip.compress(Path(home, "whole.db").read_bytes(), mtime=0))
    print(f"Wrote {CURRENT.relative_to(ROOT)}")


if __name__ == "__main__":
    _write_current()
