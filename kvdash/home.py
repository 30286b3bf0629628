"""The folder that holds all state, readable by its owner alone."""

import os
import secrets
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from kvdash_inference.errors import InputError


def open_home() -> Path:
    """`KVDASH_HOME`, created if need be."""
    home = Path(os.environ.get("KVDASH_HOME") or user_data_path("kvdash")).expanduser().resolve()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A mounted volume may belong to someone else; the files in it are private all the same.
        if home.stat().st_uid == os.getuid():
            home.chmod(0o700)
        private_file(home / "secret-key")
    except OSError as error:
        raise InputError(
            f"Cannot keep state in {home}: {error.strerror}. Set KVDASH_HOME to a folder of yours."
        ) from error
    return home


def private_file(path: Path) -> Path:
    """`path`, created empty and private unless it exists."""
    # Closing any descriptor would drop our SQLite locks, so an existing database is not opened.
    if not path.exists():
        path.touch(mode=0o600)
    return path


def secret_key(home: Path) -> str:
    """This installation's signing key, generated on first use."""
    path = home / "secret-key"
    with FileLock(home / "secret-key.lock", mode=0o600):
        if not path.read_text():
            path.write_text(secrets.token_urlsafe(64))
        return path.read_text()
