"""Where the names in a request are resolved."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest, Hardware, ModelReference
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.source import read_config, read_model
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import GPUS, find_gpu
from kvdash_inference.hardware.device import Device

_GPUS_BY_SIZE = tuple(sorted(GPUS, key=lambda device: device.memory_bytes))


class Lookup:
    """Knows the catalogues, paths and the Hub. A subclass adds the stored profiles."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    def model(self, model: ModelReference, revision: str | None) -> ModelShape:
        source = model if isinstance(model, str) else dict(model)
        return read_model(source, revision=revision, base=self.folder).shape

    def device(self, name: str) -> Device:
        return find_gpu(name)

    def measurement(self, request: CheckRequest) -> Measurement | None:
        return None

    def measurements(
        self, request: CheckRequest, splits: Iterable[Parallelism]
    ) -> Mapping[tuple[str, Parallelism], Measurement]:
        """Those of the request's model and engine, by the card's name and the split."""
        return {}

    def larger_cards(self) -> Iterable[Device]:
        """The cards that a remedy may propose, smallest first."""
        return _GPUS_BY_SIZE

    def hardware(self, hardware: Hardware) -> Device:
        try:
            device = self.device(hardware.gpu)
        except InputError as error:
            raise InputError(str(error), field="hardware.gpu") from error
        return device.with_memory_gib(hardware.memory_gib) if hardware.memory_gib else device


class BatchLookup(Lookup):
    """Reads each model once, for a run that is too short for files to change under it."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(folder)
        self._named = lru_cache(maxsize=4096)(self._read_named)
        self._configured = lru_cache(maxsize=64)(lambda text: read_config(json.loads(text)).shape)

    def model(self, model: ModelReference, revision: str | None) -> ModelShape:
        if not isinstance(model, str):
            return self._configured(json.dumps(model))
        found = self._named(model, revision)
        if isinstance(found, InputError):
            raise found.with_traceback(None)
        return found

    def _read_named(self, name: str, revision: str | None) -> ModelShape | InputError:
        # A failure is kept too, or every line that names a missing model would ask the Hub.
        try:
            return super().model(name, revision)
        except InputError as error:
            return error
