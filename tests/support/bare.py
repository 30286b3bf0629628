"""A Python that has only what a GPU machine is promised to have."""

import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROMISED = ("torch", "triton", "numba", "transformers", "nvidia-ml-py", "pytest")


def bare_python(folder: Path) -> Path:
    """A new environment whose packages are links to this one's."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    for installed in map(distribution, _with_dependencies(PROMISED)):
        for entry in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (packages / entry).exists():
                (packages / entry).symlink_to(installed.locate_file(entry))
    return folder / "bin" / "python"


def _with_dependencies(names):
    found, waiting = set(), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            needs = map(Requirement, distribution(name).requires or [])
            waiting += (need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""}))
    return found
