import re
import subprocess

import pytest
from packaging.utils import canonicalize_name

from support.project import PYPROJECT, ROOT, declared, needed

EXTRAS = list(PYPROJECT["project"]["optional-dependencies"])
LINES = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]
PINS = {canonicalize_name(name): version for name, version in (line.split("==") for line in LINES)}
# torch's CUDA build names the versions of CUDA's libraries itself, and its CPU build has none.
CUDA_LIBRARY = re.compile(r"cuda-|nvidia-(?!ml-py)")
LOCK_FILE = re.compile(
    r"(requirements|constraints)[^/]*\.(txt|in)$|\.lock$|pylock|Pipfile|environment\.ya?ml$|setup\.cfg$"
)


@pytest.fixture(scope="module")
def other_files():
    listed = subprocess.run(["git", "ls-files"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return [name for name in listed.splitlines() if name != "requirements.txt" and (ROOT / name).exists()]


def test_everything_that_is_needed_is_pinned_and_nothing_else():
    assert {name for name in needed(*EXTRAS) if not CUDA_LIBRARY.match(name)} == PINS.keys()
    assert len(PINS) == len(LINES)


def test_each_pin_lies_in_its_declared_range():
    assert not [each for each in declared(*EXTRAS) if PINS[canonicalize_name(each.name)] not in each.specifier]


def test_the_tests_run_on_the_pinned_versions():
    installed = {name: each.version.partition("+")[0] for name, each in needed(*EXTRAS).items() if name in PINS}
    assert installed.items() <= PINS.items()


def test_there_is_no_second_list_of_pins(other_files):
    assert not [name for name in other_files if LOCK_FILE.search(name)]
    texts = {name: (ROOT / name).read_text(errors="ignore") for name in other_files}
    pins = [
        (name, found) for name, text in texts.items() for found in re.findall(r"\b([\w.-]+)(?:\[\S*\])?[=~]=\d", text)
    ]
    assert not [(name, package) for name, package in pins if canonicalize_name(package) in PINS]


@pytest.mark.parametrize("name", ["Dockerfile", "Makefile", "docs/install.md"])
def test_each_install_takes_its_versions_from_the_list(name):
    installs = [line for line in (ROOT / name).read_text().splitlines() if "pip install" in line]
    assert installs
    assert not [line for line in installs if not re.search(r"-c \S*requirements\.txt", line)]
