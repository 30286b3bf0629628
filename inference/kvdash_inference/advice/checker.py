"""Answers for one model, over whatever hardware and settings are tried on it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

from kvdash_inference.advice.device_checks import device_notices, require_joinable
from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.pasted import find_draft
from kvdash_inference.advice.release_checks import objections, version_notices, with_release
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.advice.unknown import weigh_uncounted
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import CUT_GROUP_CODE, CheckResult, Notice
from kvdash_inference.capacity.settings import given_cache
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.commands.judging import withheld
from kvdash_inference.engines.base import FitRequest
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device

# A measurement says nothing of what another batch size or format frees,
# so only this share of the estimate is trusted.
_TRUSTED_SHARE = 0.8


class Checker:
    """A measurement holds for the request's devices. Under other settings it moves as estimated."""

    def __init__(
        self,
        request: CheckRequest,
        lookup: Lookup,
        measurement: Measurement | None = None,
        devices: Iterable[Device] = (),
    ) -> None:
        """`devices` are those that the caller has looked up already."""
        self.lookup = lookup
        self.shape = lookup.model(request.model, request.settings.revision)
        self._devices = {device.name: device for device in devices}
        self.device = self._device(request.hardware)
        self._request = request
        self._drafts: dict[str | None, tuple[ModelShape | None, tuple[Notice, ...]]] = {None: (None, ())}
        if measurement and measurement.device_total_bytes:
            self.device = replace(self.device, memory_bytes=measurement.device_total_bytes)
        self._measurement = measurement and self._at_final_size(measurement)

    def answer(self, request: CheckRequest, *, with_reasons: bool = True) -> CheckResult:
        device = self.device_of(request.hardware)
        try:
            measured = self.measured(request)
            require_joinable(device, self.shape, request.parallelism)
            result = self._fit(request, device, measured, with_reasons)
        except InputError as error:
            error.args = (request.syntax.in_own_terms(str(error)),)
            raise
        result = with_release(request, self.shape, result, may_object=self._is_as_released)
        if result.uncounted and not result.objection:
            result = self._weighed(request, result, measured)
        notices: tuple[Notice, ...] = ()
        if with_reasons:
            notices = (*device_notices(device), *_about_request(request, device, result), *self._draft(request)[1])
        if notices or request.replicas > 1:
            warnings = sorted(result.warnings + notices, key=lambda each: each.level == "note")
            return replace(result, replicas=request.replicas, warnings=tuple(warnings))
        return result

    def measured(self, request: CheckRequest) -> Sequence[Measured]:
        """What a real start says of this request."""
        if self._measurement is None or request.hardware.gpu != self._request.hardware.gpu:
            return ()
        is_split_alike = request.parallelism == self._request.parallelism
        return (self._carried_over(self._measurement, request),) if is_split_alike else ()

    def for_length(self, request: CheckRequest, result: CheckResult, tokens: int) -> CheckResult:
        """The result that counts the users whose requests have so many tokens."""
        granted = result.max_model_len
        if tokens == granted:
            return result
        other = self.attempt(request.with_settings(max_model_len=tokens))
        if other is None:
            return result
        other_bytes = other.kv_available_range_bytes[0]
        if granted is None or tokens > granted or not other_bytes:
            return other
        # Shorter requests share the cache of `result`, not the larger one of a shorter limit.
        share = result.kv_available_range_bytes[0] / other_bytes
        return replace(other, assured_concurrency=other.assured_concurrency * share)

    def attempt(self, request: CheckRequest) -> CheckResult | None:
        """One candidate's figures; None if the engine would reject it, as bfloat16 on a T4."""
        try:
            result = self.answer(request, with_reasons=False)
        except InputError:
            return None
        # The operator's own split is theirs to keep.
        is_our_split = request.parallelism.expert_ranks != self._request.parallelism.expert_ranks
        if is_our_split and result.warns_of(CUT_GROUP_CODE):
            return None
        return result

    def device_of(self, hardware: Hardware) -> Device:
        return self.device if hardware.gpu == self._request.hardware.gpu else self._device(hardware)

    def model_limit(self, request: CheckRequest) -> int:
        asked = FitRequest(self.shape, request.settings, self.device, version=request.engine_version)
        return request.sized_engine.model_limit(asked)

    @property
    def _has_started(self) -> bool:
        """Whether the measurement is of this very server, with all its flags."""
        return bool(self._measurement and self._measurement.settings is None)

    @cached_property
    def _is_as_released(self) -> bool:
        """False for a server that runs where its release could not, as a build for one model does."""
        if not self._has_started:
            return True
        return not any(objections(self._request, self.shape, self._request.engine_version))

    def _weighed(self, request: CheckRequest, result: CheckResult, measured: Sequence[Measured]) -> CheckResult:
        if measured and self._has_started:  # so whatever its flags take or free is in the figures
            result = replace(result, uncounted=tuple(each for each in result.uncounted if each.changes_need))
        return weigh_uncounted(result, cache(partial(self._refit, request, result)))

    def _refit(self, request: CheckRequest, result: CheckResult, more_bytes: float) -> CheckResult:
        """The bytes count as weights, which every engine takes from the cache."""
        moved_bytes = int(max(more_bytes, -result.memory.beside_cache_bytes))
        cache_bytes = result.kv_available_bytes - moved_bytes if result.basis == "measured" else None
        moved = Measured(weights_bytes=result.weights_bytes + moved_bytes, kv_available_bytes=cache_bytes)
        return self._fit(request, self.device_of(request.hardware), (moved,))

    def _device(self, hardware: Hardware) -> Device:
        return self._devices.get(hardware.gpu) or self.lookup.hardware(hardware)

    def _draft(self, request: CheckRequest) -> tuple[ModelShape | None, tuple[Notice, ...]]:
        name = request.settings.spec_model
        if name is not None and name not in self._drafts:
            self._drafts[name] = find_draft(name, self.lookup)
        return self._drafts[name]

    def _at_final_size(self, measurement: Measurement) -> Measurement:
        """An upper bound is taken down by the most that the rest of the start should need."""
        if not measurement.is_upper_bound:
            return measurement
        bound = Measured(measurement.weights_bytes, kv_bound_bytes=measurement.kv_available_bytes)
        low_bytes, _ = self._fit(self._request, self.device, (bound,)).kv_available_range_bytes
        return replace(measurement, kv_available_bytes=low_bytes, is_upper_bound=False)

    def _carried_over(self, measurement: Measurement, request: CheckRequest) -> Measured:
        settings = measurement.settings or self._request.settings
        if settings == request.settings:
            return Measured(measurement.weights_bytes, kv_available_bytes=measurement.kv_available_bytes)
        then = self._fit(replace(request, settings=settings), self.device)
        now = self._fit(request, self.device)
        freed_bytes = then.memory.beside_cache_bytes - now.memory.beside_cache_bytes
        moved_bytes = now.budget_bytes - then.budget_bytes
        moved_bytes += int(min(freed_bytes, freed_bytes * _TRUSTED_SHARE))
        # A cache that was given says nothing of what the device has left.
        moved = measurement.kv_available_bytes + moved_bytes
        kv_available_bytes = None if given_cache(vars(settings)) else moved
        weights_bytes = measurement.weights_bytes
        if weights_bytes is not None:
            weights_bytes = max(0, weights_bytes + now.weights_bytes - then.weights_bytes)
        return Measured(weights_bytes=weights_bytes, kv_available_bytes=kv_available_bytes)

    def _fit(
        self, request: CheckRequest, device: Device, measured: Sequence[Measured] = (), with_reasons: bool = False
    ) -> CheckResult:
        count, version, flags = request.hardware.count, request.engine_version, request.engine_flags
        draft, _ = self._draft(request)
        asked = FitRequest(self.shape, request.settings, device, count, version, flags, measured, with_reasons, draft)
        return request.sized_engine.fit(asked)


def _about_request(request: CheckRequest, device: Device, result: CheckResult) -> Iterator[Notice]:
    if (ranks := request.parallelism.ranks) < request.hardware.count:
        yield Notice(
            "devices_unused",
            f"The parallel sizes use {ranks:,} of the {request.hardware.count:,} devices. "
            "Raise them, or leave them out to use every device.",
        )
    if ranks > device.node_devices and not (device.is_cpu or request.sized_engine.spans_nodes):
        yield Notice(
            "needs_one_host",
            f"{request.sized_engine.title} runs a replica on one host, and this needs {ranks:,} cards where a host "
            f"has {device.node_devices:,}. If yours have more, give gpus_per_node. Otherwise use another engine.",
        )
    if request.engine_flags:
        yield from withheld(request.syntax, request.flags)
    elif request.flags:
        title = request.sized_engine.title
        message = f"{title} takes none of the other flags, and this answer is without them."
        yield Notice("flags_ignored", message)
    yield from version_notices(request, result)
    yield from request.assumptions
