"""Names as the web resolves them: stored profiles first."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from kvdash.profiles.models import HardwareProfile, SavedMeasurement, SpeedMeasurement
from kvdash.profiles.resolve import resolve_model
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest, ModelReference
from kvdash_inference.capacity.parallel import Parallelism
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.speed.calibration import SpeedCalibration

# Those that change what a step runs. Limits on the batch and the pool do not: they are simulated.
_STEP_SETTINGS = ("dtype", "kv_cache_dtype", "enforce_eager", "enable_lora", "spec_method", "spec_tokens")


class StoredLookup(Lookup):
    """Reads each thing once, so make one for each request or task."""

    def __init__(self) -> None:
        super().__init__()
        self._shapes: dict[tuple[str, str | None], ModelShape | InputError] = {}

    @cached_property
    def profiles(self) -> dict[str, HardwareProfile]:
        """By their names in lower case."""
        return {profile.name.lower(): profile for profile in HardwareProfile.objects.all()}

    def model(self, model: ModelReference, revision: str | None) -> ModelShape:
        if not isinstance(model, str):
            return resolve_model(model).shape
        if (model, revision) not in self._shapes:
            # A failure is kept too, or every server that names a missing model would ask the Hub.
            try:
                self._shapes[model, revision] = resolve_model(model, revision).shape
            except InputError as error:
                self._shapes[model, revision] = error
        if isinstance(found := self._shapes[model, revision], InputError):
            raise found.with_traceback(None)
        return found

    def device(self, name: str) -> Device:
        profile = self.profiles.get(name.strip().lower())
        return profile.device if profile else self._as_stored(super().device(name))

    def measurement(self, request: CheckRequest) -> Measurement | None:
        if not request.sized_engine.logs or request.hardware.memory_gib or not isinstance(request.model, str):
            return None
        profile = self.profiles.get(self.hardware(request.hardware).name.lower())
        saved = profile.measurements.filter(setup_key=setup_key(request)).first() if profile else None
        return saved.measurement if saved else None

    def measurements(
        self, request: CheckRequest, splits: Iterable[Parallelism]
    ) -> Mapping[tuple[str, Parallelism], Measurement]:
        if not request.sized_engine.logs or not isinstance(request.model, str):
            return {}
        by_key = _setup_keys(request, splits)
        saved = SavedMeasurement.objects.filter(setup_key__in=by_key).select_related("profile")
        return {(each.profile.name, by_key[each.setup_key]): each.measurement for each in saved}

    def calibrations(self, request: CheckRequest, result: CheckResult) -> Sequence[SpeedCalibration]:
        if not (self._timed_hardware and isinstance(request.model, str)):
            return ()
        card = self.hardware(request.hardware).name
        if (card, request.hardware.count) not in self._timed_hardware:
            return ()
        stored = SpeedMeasurement.objects.filter(gpu=card, setup_key=speed_key(request, result))
        return [SpeedCalibration.from_json(each) for each in stored.values_list("calibration", flat=True)]

    @cached_property
    def _timed_hardware(self) -> set[tuple[str, int]]:
        """With it, a search asks the database only about the few set-ups that may have been measured."""
        return set(SpeedMeasurement.objects.values_list("gpu", "gpu_count").distinct())

    def larger_cards(self, present: Device) -> Iterable[Device]:
        cards = map(self._as_stored, super().larger_cards(present))
        return sorted(cards, key=lambda device: device.memory_bytes)

    def _as_stored(self, card: Device) -> Device:
        profile = self.profiles.get(card.name.lower())
        return profile.device if profile else card


def setup_key(request: CheckRequest) -> str:
    """Equal for the checks that one measurement holds for: the same weights, split and engine."""
    [key] = _setup_keys(request, [request.parallelism])
    return key


def speed_key(request: CheckRequest, result: CheckResult) -> str:
    """Equal for the checks whose steps take equally long on one card."""
    steps = [result.settings.get(name) or None for name in _STEP_SETTINGS]
    return hashlib.sha256(repr((setup_key(request), steps)).encode()).hexdigest()


def _setup_keys(request: CheckRequest, splits: Iterable[Parallelism]) -> dict[str, Parallelism]:
    settings = request.settings
    model = resolve_model(request.model, settings.revision)
    # A checkpoint that is quantised already loads alike whether or not its method is named.
    is_only_named = model.shape.quantization and settings.quantization != "int8"
    quantization = None if is_only_named else settings.quantization
    weights = (model.name.lower(), settings.revision, quantization, float(settings.cpu_offload_gb))
    series = request.sized_engine.series
    release = series and series(request.engine_version)
    described = {repr((weights, _described(split), release)): split for split in splits}
    return {hashlib.sha256(text.encode()).hexdigest(): split for text, split in described.items()}


def _described(split: Parallelism) -> tuple[int, ...]:
    """Keys that were stored before there were further kinds of parallelism must stay as they are."""
    is_plain = split == Parallelism(split.tensor, split.pipeline)
    return (split.tensor, split.pipeline) if is_plain else tuple(split)
