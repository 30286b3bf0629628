"""A release's Python files, fetched with pip and imported in the project's own environment."""

import importlib.abc
import importlib.machinery
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from platformdirs import user_cache_path

FOLDER = user_cache_path("kvdash") / "releases"
# Only Python files are kept, so any build will do, whatever this machine is.
_PLATFORMS = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(17, 40)]
_PLATFORMS.append("--platform=manylinux1_x86_64")
_IMPORT_MACHINERY = ("importlib", "importlib._bootstrap")


def folder_of(package: str, version: str) -> Path:
    return FOLDER / package / version


def fetch(package: str, version: str) -> Path:
    folder = folder_of(package, version)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, *_PLATFORMS, "--dest", scratch, f"{package}=={version}"], check=True)
        [wheel] = Path(scratch).glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            kept = [name for name in archive.namelist() if name.endswith((".py", "/METADATA"))]
            archive.extractall(Path(scratch, version), kept)
        Path(scratch, version).rename(folder)
    return folder


def make_importable(folder: Path) -> None:
    """Libraries that the release imports and we lack become stubs, which its parser never runs."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.path.insert(0, str(folder))
    sys.meta_path.append(_StubFinder(folder))


def stub_out(*modules: str) -> None:
    """For libraries that we have, but not in a version that the release can import."""
    for name in modules:
        sys.modules[name] = _StubModule(name)
        sys.modules[name].__path__ = []


class _StubClass(type):
    def __init__(cls, *_: object, **__: object) -> None:
        # For subclasses too, whose own way to describe themselves needs the real library.
        cls.__get_pydantic_core_schema__ = lambda *_: {"type": "any"}

    def __getattr__(cls, name: str) -> type:
        return _stub(name)

    def __getitem__(cls, _: object) -> type:
        return cls

    def __iter__(cls) -> Iterator[type]:
        return iter(())  # or Python would index it for ever

    def __setitem__(cls, *_: object) -> None:
        pass


def _stub(name: str) -> type:
    """A class that has every attribute, and can be subclassed, called or used as a decorator."""
    if name.startswith("__"):
        raise AttributeError(name)
    members = {
        "__init__": lambda *_, **__: None,
        "__init_subclass__": classmethod(lambda *_, **__: None),
        "__call__": lambda self, first=None, *_, **__: first or self,
        "__getattr__": lambda _, name: _stub(name),
        "__radd__": lambda _, other: other,
    }
    return _StubClass(name, (), members)


class _StubModule(ModuleType):
    def __getattr__(self, name: str) -> type:
        return _stub(name)


class _StubFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """It answers only the release's own imports, so torch and transformers see what is missing."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        importer = sys._getframe(1)
        while importer.f_back and importer.f_globals["__name__"] in _IMPORT_MACHINERY:
            importer = importer.f_back
        if not importer.f_code.co_filename.startswith(self.folder):
            return None
        parent = sys.modules.get(name.rpartition(".")[0])
        if parent and Path(self.folder, name.partition(".")[0]).exists():
            return None  # a compiled part of the release, whose absence it handles
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _StubModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass
