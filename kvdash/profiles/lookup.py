"""Names as the web resolves them: stored profiles first."""

from collections.abc import Iterable
from functools import cached_property

from kvdash.profiles.models import HardwareProfile
from kvdash.profiles.resolve import resolve_model
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.request import ModelReference
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.hardware.device import Device


class StoredLookup(Lookup):
    """Reads each thing once, so make one for each request or task."""

    def __init__(self) -> None:
        super().__init__()
        self._shapes: dict[tuple[str, str | None], ModelShape] = {}

    @cached_property
    def profiles(self) -> dict[str, HardwareProfile]:
        """By their names in lower case."""
        return {profile.name.lower(): profile for profile in HardwareProfile.objects.all()}

    def model(self, model: ModelReference, revision: str | None) -> ModelShape:
        if not isinstance(model, str):
            return resolve_model(model).shape
        if (model, revision) not in self._shapes:
            self._shapes[model, revision] = resolve_model(model, revision).shape
        return self._shapes[model, revision]

    def device(self, name: str) -> Device:
        profile = self.profiles.get(name.strip().lower())
        return profile.device if profile else self._as_stored(super().device(name))

    def larger_cards(self) -> Iterable[Device]:
        return sorted(map(self._as_stored, super().larger_cards()), key=lambda device: device.memory_bytes)

    def _as_stored(self, card: Device) -> Device:
        profile = self.profiles.get(card.name.lower())
        return profile.device if profile else card
