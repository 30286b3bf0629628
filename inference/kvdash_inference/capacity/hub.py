"""Small files and tensor headers from the Hub, within a deadline, with failures in plain words."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers, get_session

from kvdash_inference.capacity import headers
from kvdash_inference.capacity.deadlines import call_within, map_together
from kvdash_inference.errors import InputError

Result = TypeVar("Result")
Service = Literal["files", "headers"]
"""Headers come from the weights' servers, which can be slow or blocked while the Hub answers."""

FIRST_ANSWER_S = 4
READ_DEADLINE_S = 8
"""For all that is read of one model."""
DOWNLOAD_SILENCE_S = max(60, constants.HF_HUB_DOWNLOAD_TIMEOUT)
"""A caching mirror may say nothing until it has fetched a whole file, so users can raise it."""
LEAVE_ALONE_S = 2
"""After a silence, so that a page or a file that names many models waits for it once."""

_SHARDS_AT_ONCE = 32
_USUAL_HEADER_BYTES = 100_000
_LOCALLY = "give the model's folder or config.json"

_silent_until_s: dict[tuple[str, Service], float] = {}

# The library takes these only for a whole process. A call that was left behind must end too, and
# let go of its lock in the cache.
constants.HF_HUB_ETAG_TIMEOUT = constants.HF_HUB_DOWNLOAD_TIMEOUT = DOWNLOAD_SILENCE_S
# Progress is reported by the chunk. In the library's 10 MiB, a slow link would look silent.
constants.DOWNLOAD_CHUNK_SIZE = 64 * 2**10
# Its telemetry would cost a request of its own, out of the same deadline.
constants.HF_HUB_DISABLE_TELEMETRY = True


def ask(call: Callable[[], Result], seconds: float, service: Service = "files") -> Result:
    """Raises `TimeoutError` if the Hub takes longer, or did so just now."""
    if time.monotonic() < _silent_until_s.get((constants.ENDPOINT, service), 0):
        raise TimeoutError
    try:
        return call_within(seconds, call)
    except TimeoutError:
        _silent_until_s[constants.ENDPOINT, service] = time.monotonic() + LEAVE_ALONE_S
        raise


class Repository:
    """One read of a model, under one deadline. If the Hub fails, the local cache may answer."""

    def __init__(self, name: str, token: str | None) -> None:
        self._name, self._token = name, token
        self._deadline_s = time.monotonic() + READ_DEADLINE_S

    def fetch(self, filename: str, revision: str | None, *, may_be_stale: bool) -> Path:
        """The file in the local cache. Its folder is named for the commit."""
        cached = self._cached(filename, revision)
        if cached and (cached.parent.name == revision or constants.HF_HUB_OFFLINE):
            return cached
        try:
            # A download would retry for half a minute, and then silently take a cached file.
            ask(partial(self._look_for, filename, revision), FIRST_ANSWER_S)
            return ask(partial(self._download, filename, revision), self._left_s)
        except Exception as error:
            is_gone = isinstance(error, errors.RevisionNotFoundError | errors.RemoteEntryNotFoundError)
            if cached and may_be_stale and not is_gone:
                return cached
            raise explain_failure(error, self._name, revision, self._token) from error

    def fetch_if_present(self, filename: str, snapshot: Path, service: Service = "files") -> Path | None:
        """A file that the Hub fails to give counts as absent only if the cache says so."""
        if try_to_load_from_cache(self._name, filename, revision=snapshot.name):
            return self._cached(filename, snapshot.name)
        try:
            return ask(partial(self._download, filename, snapshot.name), self._left_s, service)
        except Exception as error:
            if _status(error) == 404:
                _note_absence(filename, snapshot)
                return None
            # Whatever downloaded the weights took the small files beside them.
            if constants.HF_HUB_OFFLINE or any(snapshot.glob("*.safetensors")):
                return None
            raise explain_failure(error, self._name, snapshot.name, self._token) from error

    def read_headers(self, snapshot: Path) -> list[headers.TensorInfo]:
        """By range requests. Empty where they cannot be read, and the shape then answers."""
        with suppress(Exception):
            index = self.fetch_if_present(headers.INDEX, snapshot, "headers")
            filenames = sorted(headers.read_index(index)) if index else [headers.SINGLE_FILE]
            read = partial(self._read_header, commit=snapshot.name)
            read_all = partial(map_together, read, filenames, at_once=_SHARDS_AT_ONCE)
            shards = ask(read_all, self._left_s, "headers")
            return [entry for entries in shards for entry in entries]
        return []

    @property
    def _left_s(self) -> float:
        return self._deadline_s - time.monotonic()

    def _cached(self, filename: str, revision: str | None) -> Path | None:
        with suppress(errors.HFValidationError):
            path = try_to_load_from_cache(self._name, filename, revision=revision)
            if isinstance(path, str):
                return Path(path)
        return None

    def _look_for(self, filename: str, revision: str | None) -> None:
        url = hf_hub_url(self._name, filename, revision=revision)
        get_hf_file_metadata(url, token=self._token, timeout=READ_DEADLINE_S)

    def _download(self, filename: str, revision: str | None) -> Path:
        return Path(hf_hub_download(self._name, filename, revision=revision, token=self._token))

    def _read_header(self, filename: str, commit: str) -> list[headers.TensorInfo]:
        url = hf_hub_url(self._name, filename, revision=commit)
        start = self._read_start(url, _USUAL_HEADER_BYTES)
        if (size_bytes := headers.header_bytes(start)) > len(start):
            start = self._read_start(url, size_bytes)
        return headers.parse_header(start)

    def _read_start(self, url: str, size_bytes: int) -> bytes:
        """A mirror may ignore the range, and send all of the weights."""
        asked = build_hf_headers(token=self._token) | {"Range": f"bytes=0-{size_bytes - 1}"}
        start = bytearray()
        with get_session().stream("GET", url, headers=asked, timeout=READ_DEADLINE_S) as response:
            for chunk in response.raise_for_status().iter_bytes():
                start += chunk
                if len(start) > size_bytes or self._left_s < 0:
                    break
        return bytes(start)


def _note_absence(filename: str, snapshot: Path) -> None:
    """As the library does for the Hub itself, but not for a mirror, whose 404 names no commit."""
    mark = snapshot.parents[1] / ".no_exist" / snapshot.name / filename
    with suppress(OSError):
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()


def _cause(error: Exception) -> Exception:
    """The library reports what the Hub refused as missing from the cache."""
    is_wrapped = isinstance(error, errors.LocalEntryNotFoundError)
    cause = error.__cause__
    return cause if is_wrapped and isinstance(cause, errors.HfHubHTTPError) else error


def _status(error: Exception) -> int | None:
    cause = _cause(error)
    return cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None


def explain_failure(error: Exception, repository: str, revision: str | None, token: str | None) -> InputError:
    """The library also raises its HTTP client's errors, which this package may not import."""
    error = _cause(error)
    if isinstance(error, errors.GatedRepoError):
        way_out = "The Hub token has no access to it: accept" if token else "No Hub token is set: set one, and accept"
        message = f"{repository} is gated. {way_out} its licence on the Hub with that account."
        return InputError(message, field="model")
    if isinstance(error, errors.RevisionNotFoundError):
        message = f"{repository} has no revision {revision!r}. Name a branch, tag or commit."
        return InputError(message, field="revision")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        private = "the Hub token has no access to it" if token else "it is private or gated and needs a Hub token"
        message = f"The Hub has no model {repository}, or {private}. Check the spelling."
    elif isinstance(error, errors.RemoteEntryNotFoundError):
        message = f"The Hub has no config.json for {repository}. For a GGUF file or an adapter, name its base model."
    elif status := _status(error):
        way_out = "Check the name, the revision and the Hub token" if status < 429 else "Try again later"
        message = f"The Hub would not give {repository} (HTTP {status}). {way_out}, or {_LOCALLY}."
    else:
        is_late = isinstance(error, TimeoutError)
        cause = "it did not answer in time" if is_late else type(error.__cause__ or error).__name__
        message = f"The Hub could not be reached for {repository} ({cause})."
        message += f" Check the network, or {_LOCALLY}."
    return InputError(message, field="model")
