"""A pasted command's model, which is often a folder of another machine."""

from dataclasses import replace

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.capacity.catalogue import model_in_folder
from kvdash_inference.capacity.result import Notice
from kvdash_inference.commands import Command
from kvdash_inference.errors import InputError


def with_known_model(line: Command, lookup: Lookup) -> Command:
    """Where the folder cannot be read and its name is that of a catalogue model, that model, with a warning."""
    found = model_in_folder(line.model) if line.model.startswith(("/", ".", "~", "$")) else None
    if found is None:
        return line
    try:
        lookup.model(line.model, None)
    except InputError:
        message = f"{line.model} cannot be read here, and is taken to hold {found[0]}. Name the model if it is another."
        return replace(line, model=found[0], warnings=(*line.warnings, Notice("model_assumed", message)))
    return line
