"""Small files and tensor headers from the Hugging Face Hub, with its failures put in the user's words."""

from pathlib import Path

from huggingface_hub import HfApi, errors, hf_hub_download

from kvdash_inference.capacity.headers import Entry
from kvdash_inference.errors import InputError

_LOCALLY = "give the model's folder or config.json"


def fetch(repository: str, filename: str, revision: str | None, token: str | None) -> Path:
    """The file in the local cache. Its folder is named for the commit."""
    try:
        return Path(hf_hub_download(repository, filename, revision=revision, token=token))
    except Exception as error:
        raise explain_failure(error, repository, revision, token) from error


def fetch_if_present(repository: str, filename: str, commit: str, token: str | None) -> Path | None:
    try:
        return Path(hf_hub_download(repository, filename, revision=commit, token=token))
    except (errors.EntryNotFoundError, errors.RepositoryNotFoundError):
        return None
    except Exception as error:
        raise explain_failure(error, repository, commit, token) from error


def read_headers(repository: str, commit: str, token: str | None) -> list[Entry]:
    """By range requests. Empty where they cannot be read, and the shape then answers."""
    try:
        metadata = HfApi(token=token).get_safetensors_metadata(repository, revision=commit)
    except Exception:
        return []
    return [
        Entry(name, tensor.dtype, tensor.parameter_count, tensor.data_offsets[1] - tensor.data_offsets[0])
        for file in metadata.files_metadata.values()
        for name, tensor in file.tensors.items()
    ]


def explain_failure(error: Exception, repository: str, revision: str | None, token: str | None) -> InputError:
    """The library raises its own errors and those of its HTTP client, which this package may not import."""
    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, errors.HfHubHTTPError):
        error = error.__cause__
    if isinstance(error, errors.GatedRepoError):
        way_out = "The Hub token has no access to it: accept" if token else "No Hub token is set: set one, and accept"
        return InputError(f"{repository} is gated. {way_out} its licence on the Hub with that account.", field="model")
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{repository} has no revision {revision!r}. Name a branch, tag or commit.", field="revision")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        private = "the Hub token has no access to it" if token else "it is private or gated and needs a Hub token"
        message = f"The Hub has no model {repository}, or {private}. Check the spelling."
    elif isinstance(error, errors.RemoteEntryNotFoundError):
        message = f"The Hub has no config.json for {repository}. For a GGUF file or an adapter, name its base model."
    elif isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        way_out = "Check the name, the revision and the Hub token" if status < 429 else "Try again later"
        message = f"The Hub would not give {repository} (HTTP {status}). {way_out}, or {_LOCALLY}."
    else:
        message = (
            f"{repository} is not in the local cache, and the Hub could not be reached "
            f"({type(error.__cause__ or error).__name__}). Check the network, or {_LOCALLY}."
        )
    return InputError(message, field="model")
