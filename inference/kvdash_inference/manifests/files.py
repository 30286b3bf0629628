"""A manifest's files, and those beside them that it refers to: on this machine, or as they were sent."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO

from kvdash_inference.errors import InputError
from kvdash_inference.manifests.nodes import Source
from kvdash_inference.manifests.reading import MAX_CHARACTERS, Manifest, read_manifest

STANDARD_INPUT = "-"
MAX_FILES = 1000


def load_manifest(names: Sequence[str], folder: Path = Path(), piped: BinaryIO | None = None) -> Manifest:
    """A folder stands for its YAML files. Nothing is read from outside the folders of those named."""
    sources = [source for name in names for source in _sources(name, folder, piped)]
    roots = [(folder / source.name).resolve().parent if source.name else folder.resolve() for source in sources]

    @cache
    def read_file(name: str) -> Source | None:
        try:
            path = (folder / name).resolve()
            return _read(name, path) if path.is_file() and any(map(path.is_relative_to, roots)) else None
        except (OSError, ValueError):
            return None

    return read_manifest(sources, read_file)


def manifest_of(files: Mapping[str, bytes | str]) -> Manifest:
    """From files that were sent. Scripts and files of variables are read only where another names them."""
    if len(files) > MAX_FILES:
        raise InputError(f"A manifest can have at most {MAX_FILES:,} files.")
    sources = {source.name: source for source in (Source.of(name[:200], text) for name, text in files.items())}
    documents = [each for name, each in sources.items() if len(sources) == 1 or not name.endswith((".env", ".sh"))]
    return read_manifest(documents, sources.get)


def _sources(name: str, folder: Path, piped: BinaryIO | None) -> Iterator[Source]:
    if name == STANDARD_INPUT and piped:
        yield Source.of("", piped.read(4 * MAX_CHARACTERS))
        return
    try:
        if not (folder / name).is_dir():
            yield _read(name, folder / name)
            return
        for path in sorted((folder / name).iterdir()):
            if path.suffix in (".yaml", ".yml") and path.is_file() and path.name != "kustomization.yaml":
                yield _read(str(Path(name, path.name)), path)
    except (OSError, ValueError) as error:
        raise InputError(f"{name!r:.200} cannot be read: {getattr(error, 'strerror', 'it is no path')}.") from None


def _read(name: str, path: Path) -> Source:
    with path.open("rb") as file:
        return Source.of(name, file.read(4 * MAX_CHARACTERS))
