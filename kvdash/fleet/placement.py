"""Where a replica fits beside what already runs, or why a host cannot take it.

It reads no database.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from kvdash.fleet.devices import CPU, HostDevice
from kvdash.fleet.models import Deployment, Host
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.engines.kvdash.fit import fit
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.device import Device
from kvdash_inference.hardware.units import format_bytes

Claims = Mapping[str, int]


@dataclass(frozen=True)
class Placement:
    host: Host
    device_ids: list[str]
    smallest_device: Device
    claims: Claims
    result: CheckResult

    @property
    def granted_tokens(self) -> int:
        return self.result.max_model_len or 0

    def preference(self, siblings: int = 0) -> tuple[int, int, int]:
        """The least is best: the longest context, then fewer siblings, then the smallest device."""
        return -self.granted_tokens, siblings, self.smallest_device.memory_bytes


@dataclass(frozen=True)
class Rejection:
    reason: str
    refusal: tuple[Device, CheckResult] | None = None
    """The check that says no, where the model would not fit that device even if it were empty."""
    is_temporary: bool = False
    """The host's next reports may change the answer."""


def claims_of(result: CheckResult, device_ids: Sequence[str]) -> dict[str, int]:
    """The bytes that an engine takes.

    Without a given cache it fills its share of a GPU, whatever was estimated.
    """
    settings = result.settings
    ranks = result.parallelism.ranks
    host_bytes = ranks * (result.host_weights_bytes + result.host_cache_bytes)
    if list(device_ids) == [CPU]:
        return {CPU: host_bytes + ranks * result.memory.used_bytes}
    share_bytes = int(result.memory.device_bytes * settings["gpu_memory_utilization"])
    device_bytes = result.memory.used_bytes if settings["kv_cache_memory_bytes"] else share_bytes
    return dict.fromkeys(device_ids, device_bytes) | {CPU: host_bytes}


def has_hope(result: CheckResult, limit_tokens: int) -> bool:
    """An estimate that falls just short is left to the engine, which measures."""
    _, high_bytes = result.kv_available_range_bytes
    may_fit = result.basis == "estimated" and result.kv_needed_bytes < high_bytes
    return result.verdict != "refused" or (may_fit and result.asked_max_model_len <= limit_tokens)


class Placer:
    """For one deployment. A fleet has few kinds of device, so each check is made once."""

    def __init__(self, deployment: Deployment, kind: str) -> None:
        self.deployment, self._kind = deployment, kind
        self._count = deployment.device_count if kind == "cuda" else 1
        shape, settings = deployment.model_shape, parse_settings(deployment.settings)
        self._limit_tokens = shape.max_model_len
        self._fit = cache(lambda device: fit(shape, settings, device, deployment.device_count))
        self._fit_in = cache(lambda device, free: self._fit(replace(device, free_bytes=free)))
        self._outcomes: dict[tuple[int, frozenset[tuple[str, int]]], Placement | Rejection] = {}

    def on(self, host: Host, claimed: Claims) -> Placement | Rejection:
        """Placing a replica changes one machine, so the others' answers hold for the next."""
        key = host.pk, frozenset(claimed.items())
        if key not in self._outcomes:
            self._outcomes[key] = self._look(host, claimed)
        return self._outcomes[key]

    def grants_the_most(self, placement: Placement) -> bool:
        """It is the whole length, or all that the one card that will do holds when empty."""
        if self.deployment.card:
            if_empty = self._fit(placement.smallest_device)
            return placement.result.max_model_len == if_empty.max_model_len
        return placement.result.verdict == "fits"

    def _look(self, host: Host, claimed: Claims) -> Placement | Rejection:
        try:
            outcomes = [self._in_group(host, group, claimed) for group in self._groups(host)]
        except InputError as error:
            return Rejection(str(error))
        if placements := [outcome for outcome in outcomes if isinstance(outcome, Placement)]:
            return min(placements, key=Placement.preference)
        rejections = [outcome for outcome in outcomes if isinstance(outcome, Rejection)]
        return min(rejections, key=lambda rejection: rejection.refusal is not None)

    def _groups(self, host: Host) -> list[list[HostDevice]]:
        """The sets from which all ranks may be taken: the named devices, or cards of one model."""
        usable = [each for each in host.working_devices if each.device.kind == self._kind]
        if card := self.deployment.card:
            usable = [each for each in usable if each.device.name == card]
        if self.deployment.devices:
            return [_named(usable, self.deployment.devices)]
        by_card = defaultdict(list)
        for each in usable:
            # CUDA shows a process one MIG slice at most.
            if self._count == 1 or not each.is_slice:
                by_card[each.device.name].append(each)
        if groups := [group for group in by_card.values() if len(group) >= self._count]:
            return groups
        if self._kind == "cpu":
            raise InputError("It does not offer its CPU. `kvdash worker --cpu` does.")
        most = max(map(len, by_card.values()), default=0)
        wanted = self.deployment.card or ("GPU" if self._count == 1 else "whole GPUs of one model")
        raise InputError(f"A replica needs {self._count} {wanted}, and the host has {most or 'none'}.")

    def _in_group(
        self,
        host: Host,
        group: list[HostDevice],
        claimed: Claims,
    ) -> Placement | Rejection:
        smallest = min((each.device for each in group), key=lambda device: device.memory_bytes)
        if not self._has_hope(if_empty := self._fit(smallest)):
            return Rejection(f"On {smallest.name}: {if_empty.summary}", (smallest, if_empty))
        free = {each.id: each.free_bytes(claimed) for each in host.devices}
        beside = {each.id: self._fit_in(each.device, free[each.id]) for each in group}
        roomy = [each for each in group if self._has_room(each, beside[each.id], claimed)]
        if len(roomy) < self._count:
            too_full = [each for each in group if each not in roomy]
            best = max(too_full, key=lambda each: free[each.id])
            return Rejection(self._no_room(best, claimed))
        if not self.deployment.devices:
            # The fullest devices that grant the most, which leaves empty ones for the models that
            # need them whole.
            roomy.sort(key=lambda each: (-(beside[each.id].max_model_len or 0), free[each.id]))
        chosen = roomy[: self._count]
        claims: dict[str, int] = {}
        for each in chosen:
            claims |= claims_of(beside[each.id], [each.id])
        if claims[CPU] > free[CPU]:
            needed, left = format_bytes(claims[CPU]), format_bytes(free[CPU])
            need = f"It needs {needed} of host memory, with what is offloaded"
            return Rejection(f"{need}, and {left} is free.")
        result = beside[min(chosen, key=lambda each: free[each.id]).id]
        return Placement(host, [each.id for each in chosen], smallest, claims, result)

    def _has_room(self, device: HostDevice, result: CheckResult, claimed: Claims) -> bool:
        """An engine makes do with what other programs leave.

        Beside one of ours, its whole claim must be free.
        """
        is_alone = not claimed.get(device.id)
        is_free = claims_of(result, [device.id])[device.id] <= device.free_bytes(claimed)
        return self._has_hope(result) and (is_alone or is_free)

    def _has_hope(self, result: CheckResult) -> bool:
        return has_hope(result, self._limit_tokens)

    def _no_room(self, device: HostDevice, claimed: Claims) -> str:
        needed_bytes = claims_of(self._fit(device.device), [device.id])[device.id]
        return (
            f"It needs {format_bytes(needed_bytes)} on {device.label}, "
            f"which has {format_bytes(device.free_bytes(claimed))} free: "
            f"deployments hold {format_bytes(claimed.get(device.id, 0))} "
            f"and other processes {format_bytes(device.others_bytes)}. "
            "Stop one, or ask for less with kv_cache_memory_bytes or gpu_memory_utilization."
        )


def _named(devices: Sequence[HostDevice], names: Sequence[str]) -> list[HostDevice]:
    chosen: list[HostDevice] = []
    for name in names:
        matches = [device for device in devices if device.answers_to(name) and device not in chosen]
        if len(matches) != 1:
            offered = ", ".join(each.id if each.is_slice else each.label for each in devices)
            problem = f"It has no single device named {name} for a rank."
            raise InputError(f"{problem} It offers {offered or 'none'}.")
        chosen += matches
    return chosen
