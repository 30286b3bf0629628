"""Reads a model, but never its weights, from a folder, a config, the catalogue or the Hub."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kvdash_inference.capacity.catalogue import find_model, similar_names
from kvdash_inference.capacity.config import MAX_CONFIG_BYTES, parse_config
from kvdash_inference.capacity.families import shape_from_config
from kvdash_inference.capacity.headers import read_folder_headers, with_stored_sizes
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError

CONFIG = "config.json"
QUANTIZATION_CONFIG = "hf_quant_config.json"

_HUB_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)
_HUB_PAGE = re.compile(r"^(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/([^/]+/[^/?#]+)/?$")
_LONGEST_NAME = 4096


@dataclass(frozen=True)
class Model:
    name: str
    shape: ModelShape
    origin: Literal["catalogue", "folder", "hub", "config"]
    config: dict[str, Any] | None = None
    """With `hf_quant_config.json` folded in, so that the shape can be rebuilt from this alone."""
    revision: str | None = None
    """The Hub commit that was read."""
    folder: Path | None = None


def read_model(
    source: str | Path | Mapping[str, Any],
    *,
    revision: str | None = None,
    token: str | None = None,
    base: Path | None = None,
) -> Model:
    """A path that exists, from `base` if it is relative, wins over a name."""
    if isinstance(source, Mapping):
        return read_config(source)
    name = str(source).strip()
    if not name or len(name) > _LONGEST_NAME:
        message = "Name a model: a Hub id, a catalogue name, a folder or a config.json."
        raise InputError(message, field="model")
    expanded = os.path.expanduser(name)  # noqa: PTH111 - Path's raises for an unknown user
    path = (base or Path()) / expanded
    if os.path.exists(path):  # noqa: PTH110 - Path's raises for a long name
        return read_path(path)
    if isinstance(source, Path) or name.startswith(("/", ".", "~")) or name.endswith(".json"):
        raise InputError(f"There is no file or folder at {path}.", field="model")
    return read_named(name, revision=revision, token=token)


def read_named(name: str, *, revision: str | None = None, token: str | None = None) -> Model:
    """From the catalogue, or from the Hub where it lacks the model or a revision is asked for."""
    name = _HUB_PAGE.sub(r"\1", name.strip())
    found = find_model(name)
    if found and revision is None:
        return Model(*found, origin="catalogue")
    if not found and "/" not in name and (similar := similar_names(name)):
        message = f"The model name {name!r} could mean {', '.join(similar)}. Name one of them."
        raise InputError(message, field="model")
    return read_hub(found[0] if found else name, revision=revision, token=token)


def read_hub(
    repository: str, *, revision: str | None = None, token: str | None = None, may_be_stale: bool = True
) -> Model:
    """With `may_be_stale`, a branch is taken at its last known commit if the Hub cannot answer."""
    if not _HUB_ID.fullmatch(repository):
        raise InputError(
            f"{repository!r:.100} is not in the catalogue, and is no Hub id such as Qwen/Qwen3-8B.", field="model"
        )
    from kvdash_inference.capacity.hub import Repository  # its library takes longer to import than an offline check

    files = Repository(repository, token)
    path = files.fetch(CONFIG, revision, may_be_stale=may_be_stale)
    snapshot, config = path.parent, _read_file(path)
    if (key := _sidecar_key(config)) and (beside := files.fetch_if_present(QUANTIZATION_CONFIG, snapshot)):
        config[key] = _read_file(beside)
    shape = shape_from_config(config)
    entries = read_folder_headers(snapshot) or files.read_headers(snapshot)
    shape = with_stored_sizes(shape, entries)
    return Model(repository, shape, "hub", config, revision=snapshot.name)


def read_path(path: Path) -> Model:
    """A folder or a config file. The files beside it count only if it is named `config.json`."""
    file = path / CONFIG if path.is_dir() else path
    if not file.is_file():
        message = f"There is no {CONFIG} at {path}. Name a model's own folder."
        raise InputError(message, field="model")
    config = _read_file(file)
    if file.name != CONFIG:
        return Model(file.stem, shape_from_config(config), "config", config)
    folder = file.parent.absolute()
    if (key := _sidecar_key(config)) and (folder / QUANTIZATION_CONFIG).is_file():
        config[key] = _read_file(folder / QUANTIZATION_CONFIG)
    shape = with_stored_sizes(shape_from_config(config), read_folder_headers(folder))
    return Model(folder.name, shape, "folder", config, folder=folder)


def read_config(config: Mapping[str, Any]) -> Model:
    shape = shape_from_config(config)
    return Model(shape.family, shape, "config", dict(config))


def _sidecar_key(config: Mapping[str, Any]) -> str | None:
    """Under which `hf_quant_config.json` is folded in. None where the config says all that matters."""
    if "quantization_config" not in config:
        return "quantization_config"
    scheme = config["quantization_config"]
    is_mixed = isinstance(scheme, dict) and scheme.get("quant_algo") == "MIXED_PRECISION"
    return "hf_quant_config" if is_mixed and not scheme.keys() & {"kv_cache_quant_algo", "kv_cache_scheme"} else None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return parse_config(file.read(MAX_CONFIG_BYTES + 1), path.name)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", field="model") from None
