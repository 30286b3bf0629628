"""Answers for one model, over whatever hardware and settings are tried on it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kvdash_inference.advice.lookup import Lookup
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest, Hardware
from kvdash_inference.capacity.budget import Measured
from kvdash_inference.capacity.result import CUT_GROUP_CODE, CheckResult
from kvdash_inference.engines.kvdash.fit import fit as fit_kvdash
from kvdash_inference.engines.vllm.fit import fit as fit_vllm
from kvdash_inference.engines.vllm.launch import model_limit
from kvdash_inference.engines.vllm.versions import find_release
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device

# A measurement says nothing of what another batch size or format frees, so only this share of the estimate is trusted.
_TRUSTED_SHARE = 0.8


class Checker:
    """A measurement holds for the request's own devices. Where settings differ, it moves as the estimate moves."""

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
        self._measurement = measurement
        if measurement and measurement.device_total_bytes:
            self.device = replace(self.device, memory_bytes=measurement.device_total_bytes)

    def answer(self, request: CheckRequest, *, with_reasons: bool = True) -> CheckResult:
        same_card, device = request.hardware.gpu == self._request.hardware.gpu, self.device_of(request.hardware)
        if self._measurement is None or not same_card or request.parallelism != self._request.parallelism:
            return self._fit(request, device, (), with_reasons)
        return self._fit(request, device, (self._carried_over(self._measurement, request),), with_reasons)

    def attempt(self, request: CheckRequest) -> CheckResult | None:
        """The figures of one candidate among many; None if the engine would reject it, as bfloat16 on a T4."""
        try:
            result = self.answer(request, with_reasons=False)
        except InputError:
            return None
        # A split that the operator chose is theirs to keep: they may have turned expert parallelism on.
        is_cut = any(warning.code == CUT_GROUP_CODE for warning in result.warnings)
        return None if is_cut and request.parallelism.tensor != self._request.parallelism.tensor else result

    def device_of(self, hardware: Hardware) -> Device:
        return self.device if hardware.gpu == self._request.hardware.gpu else self._device(hardware)

    def model_limit(self, request: CheckRequest) -> int:
        if request.engine == "vllm":
            return model_limit(self.shape, find_release(request.engine_version), request.settings)
        return self.shape.max_model_len

    def _device(self, hardware: Hardware) -> Device:
        return self._devices.get(hardware.gpu) or self.lookup.hardware(hardware)

    def _carried_over(self, measurement: Measurement, request: CheckRequest) -> Measured:
        settings = measurement.settings or self._request.settings
        if settings == request.settings:
            return Measured(weights_bytes=measurement.weights_bytes, kv_available_bytes=measurement.kv_available_bytes)
        then = self._fit(replace(request, settings=settings), self.device)
        now = self._fit(request, self.device)
        freed_bytes = _held_bytes(then) - _held_bytes(now)
        moved_bytes = _budget_bytes(now) - _budget_bytes(then)
        moved_bytes += int(min(freed_bytes, freed_bytes * _TRUSTED_SHARE))
        # A cache that was given says nothing of what the device has left.
        kv_available_bytes = None if settings.kv_cache_memory_bytes else measurement.kv_available_bytes + moved_bytes
        weights_bytes = measurement.weights_bytes
        if weights_bytes is not None:
            weights_bytes = max(0, weights_bytes + now.weights_bytes - then.weights_bytes)
        return Measured(weights_bytes=weights_bytes, kv_available_bytes=kv_available_bytes)

    def _fit(
        self, request: CheckRequest, device: Device, measured: Sequence[Measured] = (), with_reasons: bool = False
    ) -> CheckResult:
        arguments = self.shape, request.settings, device, request.hardware.count, measured
        if request.engine == "vllm":
            return fit_vllm(*arguments, release=find_release(request.engine_version), with_reasons=with_reasons)
        return fit_kvdash(*arguments, with_reasons=with_reasons)


def _held_bytes(result: CheckResult) -> int:
    return result.memory.used_bytes - result.memory.cache_bytes


def _budget_bytes(result: CheckResult) -> int:
    return int(result.memory.device_bytes * result.settings["gpu_memory_utilization"])
