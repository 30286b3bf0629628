"""A check that may come as a pasted command, whose model is often a folder of another machine."""

import re
from collections.abc import Mapping
from dataclasses import replace

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.catalogue import model_in_folder
from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError

# A path on another machine, which no Hub id of the form OWNER/NAME is likely to be.
_FOLDER = re.compile(r"[/.~$]|[^/]+/[^/]+/.|(models?|weights|checkpoints?|ckpts?|data|hf)/", re.IGNORECASE)


def read_check(given: object, lookup: Lookup) -> CheckRequest:
    request = CheckRequest.from_json(given)
    is_pasted = isinstance(given, Mapping) and not given.get("model")
    if is_pasted and isinstance(request.model, str) and (assumed := _assumed_model(request.model, lookup)):
        return replace(request, model=assumed[0], assumptions=(assumed[1],))
    return request


def find_draft(name: str, lookup: Lookup) -> tuple[ModelShape | None, tuple[Notice, ...]]:
    """A draft model's shape and what was assumed to find it; or None, and why it was not read."""
    if name == "ngram":  # vLLM takes this method's name for a model's
        return None, ()
    if assumed := _assumed_model(name, lookup):
        return lookup.model(assumed[0], None), (assumed[1],)
    try:
        return lookup.model(name, None), ()
    except InputError as error:
        return None, (Notice("draft_not_read", f"The draft model was not read. {error}", "note"),)


def _assumed_model(folder: str, lookup: Lookup) -> tuple[str, Notice] | None:
    """An unreadable folder that is named for a catalogue model is taken for it, with a warning."""
    found = model_in_folder(folder) if _FOLDER.match(folder) else None
    if found is None or _is_readable(folder, lookup):
        return None
    message = f"{folder} cannot be read here, and is taken to hold {found[0]}."
    return found[0], Notice("model_assumed", f"{message} Name the model if it is another.")


def _is_readable(folder: str, lookup: Lookup) -> bool:
    try:
        lookup.model(folder, None)
    except InputError:
        return False
    return True
