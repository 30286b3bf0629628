"""One file for each family that the engine runs. `RUNNABLE_FAMILIES` is their registry."""

from pkgutil import resolve_name

from kvdash_inference.engines.kvdash.runnable import RUNNABLE_FAMILIES
from kvdash_inference.models.decoder import Decoder


def decoder_class(model_type: str) -> type[Decoder]:
    return resolve_name(f"{__name__}.{RUNNABLE_FAMILIES[model_type]}")
