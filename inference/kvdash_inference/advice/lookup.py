"""Where the names in a request are resolved."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest, Hardware, ModelReference
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.capacity.source import read_config, read_model
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.cards import CARDS
from kvdash_inference.hardware.catalogue import COUNTED_NAME, find_card, find_gpu
from kvdash_inference.hardware.device import Device
from kvdash_inference.speed.calibration import SpeedCalibration

_CARDS_BY_SIZE = sorted(CARDS, key=lambda card: card.device.memory_bytes)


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

    def calibrations(self, request: CheckRequest, result: CheckResult) -> Sequence[SpeedCalibration]:
        """The measurements of this set-up's speed."""
        return ()

    def larger_cards(self, present: Device) -> Iterable[Device]:
        """The cards that a remedy may propose in place of `present`, smallest first."""
        return _replacements(present.kind, present.name.rpartition("-MIG-")[0])

    def hardware(self, hardware: Hardware) -> Device:
        try:
            name, memory_gib = hardware.gpu, hardware.memory_gib
            device = self._device_of_size(name, memory_gib) if memory_gib else self.device(name)
        except InputError as error:
            raise InputError(str(error), field="hardware.gpu") from error
        return device.in_node(hardware.gpus_per_node, hardware.linked_gpus)

    def _device_of_size(self, name: str, memory_gib: float) -> Device:
        """The size settles an ambiguous name, and describes a card that the catalogue lacks."""
        try:
            device = self.device(name)
        except InputError:
            if COUNTED_NAME.fullmatch(name):
                raise
            device = replace(self.device(f"{name} {memory_gib:g}GB"), name=name)
        return device.with_memory_gib(memory_gib)


@lru_cache(maxsize=64)
def _replacements(kind: str, sliced_card: str) -> tuple[Device, ...]:
    """The same maker's common cards. For a MIG slice, its card's other slices come before any card."""
    whole = find_card(sliced_card)
    least_bytes = whole.device.memory_bytes if whole else 0
    slices = (card for card in _CARDS_BY_SIZE if whole and card.device.name.startswith(f"{sliced_card}-MIG-"))
    common = (card for card in _CARDS_BY_SIZE if card.is_common and card.device.memory_bytes >= least_bytes)
    return tuple(card.device for card in (*slices, *common) if card.device.kind == kind)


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
