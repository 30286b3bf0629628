"""A model's files, from its folder or from the Hub. Importing this needs no torch."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from kvdash_inference.capacity.deadlines import call_while_alive, call_within, map_together
from kvdash_inference.capacity.source import read_model
from kvdash_inference.engines.kvdash.runnable import why_not_runnable
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.units import format_bytes

Progress = Callable[[str, int, int], None]

# Data only: pickled weights and a repository's code are never fetched.
WANTED_FILES = ["*.safetensors", "*.json", "*.jinja", "*.txt", "tokenizer.model"]
# Some repositories hold the weights a second time, in their maker's own layout.
UNWANTED_FILES = ["*/*", "consolidated*"]
PROGRESS_INTERVAL_S = 0.2


def fetch_model(name: str, revision: str | None, token: str | None, progress: Progress) -> Path:
    """The model's folder. A model that the engine cannot run is refused before any download."""
    model = read_model(name, revision=revision, token=token)
    if reason := why_not_runnable(model.shape, None):
        raise InputError(reason, field="model")
    if model.folder:
        return model.folder
    if model.origin == "config":
        raise InputError(f"{name} has no weights beside it. Name the model's folder or its Hub id.", field="model")

    from kvdash_inference.capacity.hub import explain_failure  # It is slow to import.

    try:
        return _download(model.name, model.revision, token, progress)
    except InputError:
        raise
    except Exception as error:
        raise explain_failure(error, model.name, revision, token) from error


def _download(repository: str, revision: str | None, token: str | None, progress: Progress) -> Path:
    from huggingface_hub import constants, errors, hf_hub_download, list_repo_files, snapshot_download
    from huggingface_hub.utils import filter_repo_objects

    from kvdash_inference.capacity import hub

    patterns: dict[str, Any] = {"allow_patterns": WANTED_FILES, "ignore_patterns": UNWANTED_FILES}
    no_bar = _bar(_Tally(0, lambda *_: None))
    snapshot = partial(snapshot_download, repository, revision=revision, token=token, tqdm_class=no_bar, **patterns)
    try:
        listed = hub.ask(partial(list_repo_files, repository, revision=revision, token=token), hub.READ_DEADLINE_S)
    except Exception:
        with suppress(errors.LocalEntryNotFoundError):
            # A check leaves a snapshot too, with the config alone in it.
            if any((folder := Path(snapshot(local_files_only=True))).glob("*.safetensors")):
                return folder
        raise
    filenames = list(filter_repo_objects(listed, **patterns))
    if not any(filename.endswith(".safetensors") for filename in filenames):
        raise InputError(f"{repository} has no safetensors weights, and no other format is loaded.", field="model")

    download: Any = partial(hf_hub_download, repository, token=token)
    look_for = partial(download, revision=revision, dry_run=True)
    files: list[Any] = call_within(hub.DOWNLOAD_SILENCE_S, partial(map_together, look_for, filenames, at_once=8))
    missing = [file for file in files if file.will_download]
    total_bytes = sum(file.file_size or 0 for file in missing)
    cache = Path(constants.HF_HUB_CACHE)
    _require_disk(cache, repository, total_bytes)
    tally = _Tally(total_bytes, progress)

    def download_all() -> str:
        for file in missing:
            download(file.filename, revision=file.commit_hash, tqdm_class=_bar(tally))
        # Only this call records the revision and its files, which a start offline needs.
        return snapshot()

    blobs = cache / f"models--{repository.replace('/', '--')}" / "blobs"
    return Path(call_while_alive(hub.DOWNLOAD_SILENCE_S, download_all, lambda: (tally.seen_bytes, _size_bytes(blobs))))


def _size_bytes(folder: Path) -> int:
    """It grows too while this download waits for another's of the same file."""
    with suppress(FileNotFoundError):
        return sum(file.stat().st_size for file in folder.iterdir())
    return 0


def _require_disk(folder: Path, repository: str, needed_bytes: int) -> None:
    free_bytes = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
    if needed_bytes > free_bytes:
        raise InputError(
            f"{repository} needs {format_bytes(needed_bytes)} of disk, and {folder} has {format_bytes(free_bytes)} "
            "free. Free some, or point HF_HOME at a larger disk.",
            field="model",
        )


class _Tally:
    def __init__(self, total_bytes: int, progress: Progress) -> None:
        self._total_bytes = total_bytes
        self._progress = progress
        self._done_bytes = 0
        self.seen_bytes = 0
        """Grows whenever bytes arrive or are written."""
        self._reported_at = -PROGRESS_INTERVAL_S

    def add(self, new_bytes: int) -> None:
        self.seen_bytes += new_bytes
        self._done_bytes = min(self._done_bytes + new_bytes, self._total_bytes)
        is_due = time.monotonic() - self._reported_at >= PROGRESS_INTERVAL_S or self._done_bytes == self._total_bytes
        if new_bytes and is_due:
            self._reported_at = time.monotonic()
            self._progress("download", self._done_bytes, self._total_bytes)


def _bar(tally: _Tally) -> Any:
    """The Hub's library reports only to a tqdm class. This one draws nothing."""
    from tqdm import tqdm

    class Bar(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})
            tally.add(options.get("initial", 0))

        def update(self, n: float | None = 1) -> None:
            tally.add(int(n or 0))

        def update_transfer(self, n: float | None = 1) -> None:
            """Xet reports bytes on arrival and again when written. Only the second is progress."""
            tally.seen_bytes += int(n or 0)

        def set_transfer_postfix_str(self, *arguments: Any, **options: Any) -> None:
            """There is no line to put it on."""

    return Bar
