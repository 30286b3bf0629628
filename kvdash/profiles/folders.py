"""The only folders in which a request from the web may name a model."""

import os
from pathlib import Path

from django.conf import settings

from kvdash_inference.errors import InputError


def allowed_path(name: str) -> Path | None:
    """The real path of the model that `name` points to; None if it is no path.

    Outside the model folders the answer is the same whether or not anything is there.
    """
    if name.startswith(("/", "~", ".", "\\")) or ".." in Path(name).parts:
        return _confined(settings.KVDASH_MODEL_FOLDERS[0] / os.path.expanduser(name), name)  # noqa: PTH111 (never raises)
    # os.path answers False where pathlib raises, as for a name that is too long.
    inside = (folder / name for folder in settings.KVDASH_MODEL_FOLDERS)
    return next((_confined(path, name) for path in inside if os.path.exists(path)), None)  # noqa: PTH110


def _confined(path: Path, name: str) -> Path:
    """Links are followed first, that of the config too."""
    folders = settings.KVDASH_MODEL_FOLDERS
    real, config = (Path(os.path.realpath(part)) for part in (path, path / "config.json"))
    if not all(any(part.is_relative_to(folder) for folder in folders) for part in (real, config)):
        raise InputError(
            f"{name} is outside the model folders ({', '.join(map(str, folders))}). Name its Hub "
            "id, upload its config.json, or add its folder to KVDASH_MODEL_FOLDERS and restart "
            "kvdash.",
            field="model",
        )
    return real
