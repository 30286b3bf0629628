"""A check that may come as a pasted command, whose model is often a folder of another machine."""

from collections.abc import Mapping
from dataclasses import replace

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.catalogue import model_in_folder
from kvdash_inference.capacity.result import Notice
from kvdash_inference.errors import InputError


def read_check(given: object, lookup: Lookup) -> CheckRequest:
    """An unreadable folder that is named for a catalogue model is taken for it, with a warning."""
    request = CheckRequest.from_json(given)
    is_pasted = isinstance(given, Mapping) and not given.get("model")
    folder = request.model
    if not (is_pasted and isinstance(folder, str) and folder.startswith(("/", ".", "~", "$"))):
        return request
    if (found := model_in_folder(folder)) is None or _is_readable(folder, lookup):
        return request
    message = f"{folder} cannot be read here, and is taken to hold {found[0]}."
    message += " Name the model if it is another."
    return replace(request, model=found[0], assumptions=(Notice("model_assumed", message),))


def _is_readable(folder: str, lookup: Lookup) -> bool:
    try:
        lookup.model(folder, None)
    except InputError:
        return False
    return True
