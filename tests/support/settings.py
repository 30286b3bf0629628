"""The project's settings, with all state in a scratch folder."""

import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("KVDASH_") or name in ("REDIS_URL", "DATABASE_URL")]:
    del os.environ[name]
os.environ["KVDASH_HOME"] = tempfile.mkdtemp(prefix="kvdash-test-")
atexit.register(shutil.rmtree, os.environ["KVDASH_HOME"], ignore_errors=True)

from kvdash.settings import *  # noqa: E402, F403
from kvdash.settings import DATABASES, KVDASH_HOME  # noqa: E402

# On disk, as in the product, so that threads see one database and wait for each other's locks.
DATABASES["default"]["TEST"] = {"NAME": KVDASH_HOME / "test.db"}
DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
