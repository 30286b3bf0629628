"""The checkout, and what it depends on."""

import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def declared(*extras):
    project = PYPROJECT["project"]
    lines = [*project["dependencies"], *(line for extra in extras for line in project["optional-dependencies"][extra])]
    return [Requirement(line) for line in lines]


def needed(*extras):
    """The installed distributions that pip would bring for kvdash with these extras, by name."""
    found, seen = {}, set()
    waiting = [(requirement, "") for requirement in declared(*extras)]
    while waiting:
        requirement, under_extra = waiting.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": under_extra}):
            continue
        name = canonicalize_name(requirement.name)
        found[name] = distribution(name)
        for extra in {"", *requirement.extras} - {extra for other, extra in seen if other == name}:
            seen.add((name, extra))
            waiting += [(Requirement(line), extra) for line in found[name].requires or ()]
    return found
